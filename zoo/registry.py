"""Every architecture by name. Reading the registry imports no torch; building a network does."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.schemas import SchemaLike, get_schema
from zoo.plugins import load_installed_plugins

if TYPE_CHECKING:
    from torch import nn

    from hand_bench.inference.model_interface import Normalisation
    from zoo.models.base import SegmentationModel


@dataclass(frozen=True)
class Architecture:
    """How to build a network, and what `hand-bench models` says about it."""

    constructor: str
    """The class, as `module:Class` in `zoo.models`, or a registered one's full path."""
    description: str
    paper: str
    schema: str = "finger"
    pretraining: str | None = None
    """The dataset that its backbone's published weights were trained on, if it has such a backbone."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Fixed arguments of the constructor."""
    choices: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    """The values that each option takes, with its default first."""

    @property
    def registered(self) -> bool:
        """Whether it comes from `zoo.register`. Such a network loads its own pretrained weights."""
        return "builder" in self.settings


def _list_resnets(default: int) -> dict[str, tuple[str, ...]]:
    return {"backbone": tuple(f"resnet{depth}" for depth in dict.fromkeys((default, 18, 50, 101, 152)))}


_BOOLEANS = (True, False)
_MSDB_CHOICES = {"mask_branch": _BOOLEANS, "upsampling": ("db", "bilinear", "deconvolution")}
_MSDB_PAPER = "Multi-Scale Dual-Branch Fully Convolutional Network for Hand Parsing"
_DDRNET_PAPER = "Deep Dual-resolution Networks (Pan et al., 2022)"
_PIDNET_PAPER = "PIDNet (Xu et al., 2023)"

BUILT_IN: dict[str, Architecture] = {
    "fingerseg": Architecture(
        "fingerseg:FingerSeg",
        "DDRNet23-slim with attention and a finer head, for fingers",
        "FingerSeg (Benitez-Garcia and Takahashi, 2024)",
        choices={"ebf": _BOOLEANS, "mam": _BOOLEANS, "adu": _BOOLEANS, "gabor_stride": (16, 8)},
    ),
    "fasthand": Architecture(
        "fasthand:FastHand",
        "A hand detector and a crop estimator, for masks and joints",
        "MediaPipe Hands (Zhang et al., 2020), for the two-network design",
        pretraining="imagenet",
    ),
    "dinov2-s": Architecture(
        "dinov2:DINOv2",
        "A self-supervised vision transformer with a light decoder",
        "DINOv2 (Oquab et al., 2023)",
        schema="parts",
        pretraining="lvd-142m",
    ),
    "msdb-fcn": Architecture(
        "msdb_fcn:MSDBFCN",
        "Finds each hand, then parses a crop of its features; ResNet-50",
        _MSDB_PAPER,
        schema="parsing",
        pretraining="imagenet",
        settings={"backbone": "resnet50", "stride": 8, "width": 128, "crop": 60, "paste_stride": 1},
        choices=_MSDB_CHOICES,
    ),
    "msdb-fcn-r18": Architecture(
        "msdb_fcn:MSDBFCN",
        "MSDB-FCN sized to train on a CPU; ResNet-18",
        _MSDB_PAPER,
        schema="parsing",
        pretraining="imagenet",
        settings={"backbone": "resnet18", "stride": 16, "width": 48, "crop": 36, "paste_stride": 2},
        choices=_MSDB_CHOICES,
    ),
    "ddrnet23-slim": Architecture(
        "ddrnet:DDRNet", "Two resolutions that exchange features", _DDRNET_PAPER, settings={"width": 32}
    ),
    "ddrnet23": Architecture(
        "ddrnet:DDRNet", "DDRNet23-slim at twice the width", _DDRNET_PAPER, settings={"width": 64}
    ),
    "pidnet-s": Architecture(
        "pidnet:PIDNet",
        "Detail, context and boundary branches",
        _PIDNET_PAPER,
        settings={"width": 32, "pyramid_width": 96, "head_width": 128, "large": False},
    ),
    "pidnet-m": Architecture(
        "pidnet:PIDNet",
        "PIDNet-S at twice the width",
        _PIDNET_PAPER,
        settings={"width": 64, "pyramid_width": 96, "head_width": 128, "large": False},
    ),
    "pidnet-l": Architecture(
        "pidnet:PIDNet",
        "PIDNet-M with deeper stages and a wider head",
        _PIDNET_PAPER,
        settings={"width": 64, "pyramid_width": 112, "head_width": 256, "large": True},
    ),
    "fast-scnn": Architecture(
        "fast_scnn:FastSCNN", "Separable convolutions; the cheapest", "Fast-SCNN (Poudel et al., 2019)"
    ),
    "dabnet": Architecture(
        "dabnet:DABNet", "Depthwise asymmetric bottlenecks; the smallest", "DABNet (Li and Kim, 2019)"
    ),
    "fc-hardnet70": Architecture(
        "hardnet:FCHarDNet", "A U-shape of harmonic dense blocks", "HarDNet (Chao et al., 2019)"
    ),
    "fassdnet": Architecture(
        "fassdnet:FASSDNet",
        "FC-HarDNet with dilated asymmetric convolutions",
        "FASSD-Net (Rosas-Arias et al., 2021)",
    ),
    "resnet50-fcn": Architecture(
        "resnet_fcn:ResNetFCN",
        "Dilated ResNet-50 and a classifier; MSDB-FCN's baseline",
        _MSDB_PAPER,
        pretraining="imagenet",
    ),
    "fcn-8s": Architecture(
        "fcn8s:FCN8s",
        "VGG-16 with scores from three depths",
        "Fully Convolutional Networks (Long et al., 2015)",
        pretraining="imagenet",
    ),
    "deeplabv3": Architecture(
        "deeplabv3:DeepLabV3",
        "Dilated ResNet with parallel atrous convolutions",
        "DeepLabv3 (Chen et al., 2017)",
        pretraining="imagenet",
        choices=_list_resnets(50),
    ),
    "denseaspp": Architecture(
        "denseaspp:DenseASPP",
        "Dilated DenseNet-121 with densely connected atrous convolutions",
        "DenseASPP (Yang et al., 2018)",
        pretraining="imagenet",
    ),
    "pspnet": Architecture(
        "pspnet:PSPNet",
        "Dilated ResNet with pyramid pooling",
        "PSPNet (Zhao et al., 2017)",
        pretraining="imagenet",
        choices=_list_resnets(50),
    ),
    "segnet": Architecture(
        "segnet:SegNet",
        "VGG-16 and its mirror image, unpooling by index",
        "SegNet (Badrinarayanan et al., 2017)",
        pretraining="imagenet",
    ),
    "bayesian-segnet": Architecture(
        "bayesian_segnet:BayesianSegNet",
        "SegNet averaged over samples of its dropout",
        "Bayesian SegNet (Kendall et al., 2015)",
        pretraining="imagenet",
        choices={"samples": (8, 1, 2, 4, 16, 32)},
    ),
    "gcn": Architecture(
        "gcn:GCN",
        "ResNet with large separable kernels and boundary refinement",
        "Large Kernel Matters (Peng et al., 2017)",
        pretraining="imagenet",
        choices=_list_resnets(152),
    ),
    "refinenet": Architecture(
        "refinenet:RefineNet",
        "ResNet refined from coarse to fine in four blocks",
        "RefineNet (Lin et al., 2017)",
        pretraining="imagenet",
        choices=_list_resnets(101),
    ),
}
ARCHITECTURES = dict(BUILT_IN)
"""The built-in architectures, and those registered so far."""
_ALIASES = {"ddrnet": "ddrnet23-slim", "pidnet": "pidnet-s", "hardnet": "fc-hardnet70", "dinov2": "dinov2-s"}
"""The short names that papers use."""
PRETRAINING = {"imagenet": "ImageNet", "lvd-142m": "LVD-142M"}
"""The titles of the datasets that the built-in backbones were trained on."""


def register[Builder: Callable[[int], "nn.Module"]](
    name: str,
    *,
    normalisation: "Normalisation" = "imagenet",
    size_multiple: int = 32,
    pretraining: str | None = None,
    overwrite: bool = False,
) -> Callable[[Builder], Builder]:
    """A decorator that adds a network to the zoo, so that every function and command takes its name.

    The decorated function takes the number of classes and returns a `torch.nn.Module`. That module takes
    N x 3 x H x W images and returns N x classes x h x w logits at any resolution: as a tensor, or under the
    key `out` (torchvision) or `logits` (transformers).

    Args:
        name: Letters, digits, `-` and `_`.
        normalisation: The input that the module expects: "imagenet", "none" for RGB in [0, 1], or a pair of
            three means and three deviations.
        size_multiple: Images are padded until their sides are a multiple of this. 1 turns padding off.
        pretraining: The dataset behind any pretrained weights that the function loads, such as "imagenet".
        overwrite: Replace a network that was registered under this name. Built-in names cannot be replaced.

    Example:
        @zoo.register("unet")
        def build(classes):
            return smp.Unet("resnet18", encoder_weights=None, classes=classes)
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", name):
        raise HandBenchError(
            f'A model needs a name of letters, digits, - and _, as in @zoo.register("mynet"), not {name!r}.'
        )
    if name.lower() in {*BUILT_IN, "ddrnet", "pidnet"}:
        raise HandBenchError(f"{name} is the name of a built-in architecture. Choose another name.")
    if not isinstance(size_multiple, int) or size_multiple < 1:
        raise HandBenchError(f"size_multiple must be a whole number from 1 up, not {size_multiple!r}.")

    def add_architecture(builder: Builder) -> Builder:
        from torch import nn

        if isinstance(builder, nn.Module):
            raise HandBenchError(
                "Register a function that builds the module for a number of classes, not the module itself."
            )
        settings = {"builder": builder, "normalisation": normalisation, "size_multiple": size_multiple}
        function = builder.func if isinstance(builder, functools.partial) else builder
        summary = (function.__doc__ or "").strip().partition("\n")[0].removesuffix(".")
        architecture = Architecture(
            "zoo.registered:RegisteredModel",
            summary or "Registered",
            "",
            "finger",
            pretraining,
            settings,
        )
        if name in ARCHITECTURES and ARCHITECTURES[name] != architecture and not overwrite:
            raise HandBenchError(
                f"{name} is already registered, in {ARCHITECTURES[name].settings['builder'].__module__}. "
                "Choose another name, or pass overwrite=True to replace it."
            )
        ARCHITECTURES[name] = architecture
        return builder

    return add_architecture


def find_architecture_name(name: str) -> str | None:
    """The registry's name, ignoring case and punctuation: `fassdnet` for `FASSD-Net`."""
    if name not in BUILT_IN:
        load_installed_plugins()
    if name in ARCHITECTURES:
        return name
    spellings = {_strip_spelling(known): known for known in reversed(ARCHITECTURES)}
    return (_ALIASES | spellings).get(_strip_spelling(name))


def resolve_architecture_name(name: str) -> str:
    """`find_architecture_name`, raising if there is no such architecture."""
    if (known := find_architecture_name(name)) is None:
        raise HandBenchError(
            f"{make_unknown_name_error('architecture', name, ARCHITECTURES)} If it is your own, pass "
            "--plugin with the file that registers it, or import that file first."
        )
    return known


def _strip_spelling(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def get_architecture(name: str) -> Architecture:
    """The registry's entry for a built-in or registered architecture."""
    return ARCHITECTURES[resolve_architecture_name(name)]


def build_model(name: str, schema: SchemaLike | None = None, **options: Any) -> "SegmentationModel":
    """A network with its initial weights, in training mode. No built-in one downloads anything.

    `schema` defaults to that of the architecture's paper.
    """
    architecture, options = get_architecture(name), complete_options(name, options)
    schema = get_schema(architecture.schema if schema is None else schema)
    path = architecture.constructor if architecture.registered else f"zoo.models.{architecture.constructor}"
    model = resolve_name(path)(schema, **architecture.settings, **options)
    model.architecture, model.options = resolve_architecture_name(name), options
    return model


def complete_options(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the architecture `name`, checked, with the defaults filled in."""
    choices = get_architecture(name).choices
    for option, value in options.items():
        if not choices:
            raise HandBenchError(f"{name} takes no options, but was given {option!r}.")
        if option not in choices:
            raise make_unknown_name_error(f"{name} option", option, choices)
        # Types count, since 1 == True and 8.0 == 8.
        if not any(type(value) is type(choice) and value == choice for choice in choices[option]):
            valid = ", ".join(map(repr, choices[option]))
            raise HandBenchError(f"{name}'s option {option} cannot be {value!r}. Choose from: {valid}.")
    return {option: options.get(option, values[0]) for option, values in choices.items()}
