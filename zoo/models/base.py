"""What every network in the zoo offers: logits for inference, and an objective for training."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.backends.torch_model import TorchModel, hash_state_dict
from hand_bench.backends.wrappers import get_mean_and_std
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.inference.model_interface import Normalisation, Provenance
from hand_bench.io.files import StrPath
from hand_bench.schemas import Schema
from zoo.models.layers.backbones import Backbone
from zoo.models.layers.blocks import get_spatial_size, resize
from zoo.record import UNRECORDED, Record, Training

AUXILIARY_WEIGHT = 0.4
INPUT_MARGIN = 0.5
"""How far outside 0 to 1 an input may lie. Noise and bicubic resizing overshoot by less than this."""
INPUT_SIDES_KEY = "input_sides"
"""The state dict's entry for `resolution` and `crop_side`, with 0 for None. Weights files do not have it."""

State = dict[str, Tensor]
Criterion = Callable[[Tensor, Tensor], Tensor]
"""A loss, from logits at any resolution and N x H x W targets."""


class SegmentationModel(TorchModel):
    """A network from N x 3 x H x W RGB in [0, 1] to N x C x H x W logits, for any H and W.

    An architecture implements `segment`. Its parameters are exactly those that inference uses:
    auxiliary heads belong to its `objective`.
    """

    mean: Tensor
    std: Tensor
    stages: tuple[str, ...] = ("all",)
    classifiers: tuple[str, ...] = ()
    """The names of the layers that have one output channel for each class."""
    hint_layers: tuple[str, ...] = ()
    """The layers that a student and its teacher compare, in the order that they run: one each near 1/8,
    1/16 and 1/32 of the input, and one after detail and context are joined."""

    def __init__(self, schema: Schema, normalisation: Normalisation = "imagenet") -> None:
        super().__init__()
        self.schema = schema
        self.architecture = type(self).__name__
        self.options: dict[str, Any] = {}
        self.record: Record | None = None
        mean, std = get_mean_and_std(normalisation).float()
        self.register_buffer("mean", mean.clone(), persistent=False)
        self.register_buffer("std", std.clone(), persistent=False)

    def forward(self, images: Tensor, *, own_size: bool = False) -> Tensor:
        """The logits of a batch of images, at the size of the images.

        Trained weights are accurate only near the scale that they were trained at. So in eval mode, if the
        model's record has a working resolution, the images are scaled to it, as in `zoo.predict`.

        Args:
            images: N x 3 x H x W floats, RGB in [0, 1]. The model normalises them itself.
            own_size: Run the network at H x W, as it always does in training mode.

        Example:
            mask = zoo.get("fingerseg", pretrained=True)(images).argmax(1)
        """
        check_images(images)
        size = get_spatial_size(images)
        scaled = size if own_size or self.training else self.input_size(size)
        if scaled != size:  # antialiasing needs float32 on a CPU
            images = F.interpolate(images.float(), scaled, mode="bilinear", antialias=True).to(images.dtype)
        return resize(self.coarse_logits(images), size)

    def coarse_logits(self, images: Tensor) -> Tensor:
        """The logits before the last resize, which is bilinear with `align_corners=False`."""
        return self.segment(self.normalise(images))

    def normalise(self, images: Tensor) -> Tensor:
        """RGB in [0, 1] to the input of `segment`."""
        return (images - self.mean) / self.std

    def segment(self, x: Tensor) -> Tensor:
        """Normalised images to logits at the network's own resolution."""
        raise NotImplementedError

    @property
    def resolution(self) -> int | None:
        return self.record.resolution if self.record else None

    @property
    def crop_side(self) -> int | None:
        return self.record.zoom if self.record else None

    def provenance(self) -> Provenance:
        record = self.current_record()
        return Provenance(
            record.name, record.sha256 or hash_state_dict(self.get_weights()), record.trained_on
        )

    def current_record(self, name: str | None = None) -> Record:
        """The record that is true of the weights as they are now. It hashes them, unlike `record`.

        Weights that have changed since they were loaded keep their scales and history, gain an unrecorded
        run and lose their scores. Those, and weights with no record, are named `name` or by the architecture.
        """
        record = self.record
        if record is None:
            return self.make_blank_record(name)
        if not record.state_sha256 or record.state_sha256 == hash_state_dict(self.get_weights()):
            return record
        run = Training(command="", dataset=UNRECORDED, samples=0, minutes=0, hardware=UNRECORDED)
        return self.make_blank_record(name).replace(
            pretraining=record.pretraining,
            unknown_start=record.unknown_start,
            training=[*record.training, run] if record.training else [],
        )

    def make_blank_record(self, name: str | None = None) -> Record:
        """A record that has only a name, the architecture, the schema and the scales."""
        return Record(
            name=name or self.architecture,
            architecture=self.architecture,
            options=self.options,
            schema=self.schema.to_json(),
            resolution=self.resolution,
            zoom=self.crop_side,
        )

    def extra_repr(self) -> str:
        record = self.current_record()
        weights = f"weights={record.name!r}, trained_on={record.trained_on}"
        if not record.sha256:
            weights = (
                f"weights=unsaved, trained_on={record.trained_on}" if self.record else "weights=no record"
            )
        return f"{weights}, schema={self.schema.name!r}, resolution={self.resolution}"

    def get_weights(self) -> State:
        """The tensors that a weights file holds and `state_sha256` covers. They share the model's memory."""
        return {key: value for key, value in self.state_dict().items() if key != INPUT_SIDES_KEY}

    def load_weights(self, weights: State) -> None:
        """The inverse of `get_weights`. Raises `RuntimeError` unless the keys and shapes match."""
        self.load_state_dict(weights)

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """The weights, with the input scales as a tensor and a loaded model's record in `_metadata`."""
        state, prefix = super().state_dict(*args, **kwargs), kwargs.get("prefix", "")
        state[prefix + INPUT_SIDES_KEY] = torch.tensor(
            [self.resolution or 0, self.crop_side or 0], device="cpu"
        )
        if self.record and self.record.state_sha256 and hasattr(state, "_metadata"):
            state._metadata[prefix[:-1]]["record"] = self.record.to_json()
        return state

    def _load_from_state_dict(self, state: State, prefix: str, metadata: dict[str, Any], *rest: Any) -> None:
        if "record" in metadata:
            stored = Record.from_json(metadata["record"], "The record in the state dict")
            self.record = stored.replace(
                architecture=self.architecture, options=self.options, schema=self.schema.to_json()
            )
        if (sides := state.pop(prefix + INPUT_SIDES_KEY, None)) is not None:
            resolution, zoom = (round(side) or None for side in sides.tolist())
            if (resolution, zoom) != (self.resolution, self.crop_side):
                self.record = (self.record or self.make_blank_record()).replace(
                    resolution=resolution, zoom=zoom
                )
        super()._load_from_state_dict(state, prefix, metadata, *rest)

    def load_pretrained_backbone(self, file: StrPath | None = None) -> None:
        """Load the published weights of the backbone.

        Args:
            file: A copy of the backbone's `model.safetensors`. By default it is fetched from the Hub.

        Example:
            zoo.get("deeplabv3").load_pretrained_backbone()
        """
        backbones = [child for child in self.children() if isinstance(child, Backbone)]
        if not backbones:
            raise HandBenchError(f"{self.architecture} has no pretrained backbone. Train it from scratch.")
        backbones[0].load_pretrained(file)

    def pretrained_layers(self) -> list[nn.Module]:
        """The layers, from first to last, that a recipe's `backbone_rate` and `layer_decay` slow down."""
        return []

    def class_axes(self) -> dict[str, list[int]]:
        """For each tensor in the state dict that has an entry for each class, the axes of those entries."""
        return {
            f"{name}.{key}": [0] for name in self.classifiers for key in self.get_submodule(name).state_dict()
        }

    def objective(self, criterion: Criterion, stage: str = "all") -> "Objective":
        """The module to train: `objective(images, target)` is the loss, with the images at their own size.

        Pass the objective's parameters to the optimizer. Those that `stage` does not train stop
        requiring gradients, until another objective is made.

        Args:
            criterion: A loss, from logits at any resolution and N x H x W targets.
            stage: One of the model's `stages`.

        Example:
            objective = model.objective(criterion).train()
            objective(images, target).backward()
        """
        if stage not in self.stages:
            raise make_unknown_name_error(f"{self.architecture} training stage", stage, self.stages)
        for weight in self.parameters():
            weight.requires_grad_(weight.is_floating_point() or weight.is_complex())
        return self.make_objective(criterion, stage).to(self.mean.device, self.mean.dtype)

    def make_objective(self, criterion: Criterion, stage: str) -> "Objective":
        """An architecture with extra heads or losses overrides this."""
        return Objective(self, criterion)


@contextmanager
def isolate_torch_state() -> Iterator[None]:
    """Create ordinary CPU tensors whatever the caller has set, and leave the caller's RNG state unchanged."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.inference_mode(False):
        yield


def check_images(images: Tensor) -> None:
    """Raise unless these are N x 3 x H x W floats that lie in or near [0, 1]."""
    if images.ndim != 4 or images.shape[1] != 3 or not images.is_floating_point():
        raise HandBenchError(
            f"A model takes N x 3 x H x W floats, RGB in [0, 1], but got {images.dtype} of shape "
            f"{tuple(images.shape)}. For a single image or file, use zoo.predict."
        )
    if torch.compiler.is_compiling() or images.is_meta or not images.numel():  # there are no values to read
        return
    low, high = torch.stack(images.detach().aminmax()).tolist()
    if not -INPUT_MARGIN <= low <= high <= 1 + INPUT_MARGIN:
        raise HandBenchError(
            f"A model takes RGB in [0, 1], but got values from {low:.3g} to {high:.3g}. Divide 8-bit values "
            "by 255, and leave out any normalisation: the model does that itself."
        )


class Objective(nn.Module):
    """A model with its training loss."""

    def __init__(self, model: SegmentationModel, criterion: Criterion) -> None:
        super().__init__()
        self.model: Any = model
        self.criterion = criterion

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        return self.criterion(self.model.coarse_logits(images), target)


class AuxiliaryObjective(Objective):
    """Adds 0.4 times the loss of a second head, which reads the features from `segment_with_auxiliary`."""

    def __init__(self, model: SegmentationModel, criterion: Criterion, head: nn.Module) -> None:
        super().__init__(model, criterion)
        self.auxiliary_head = head

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        logits, features = self.model.segment_with_auxiliary(self.model.normalise(images))
        auxiliary = self.criterion(self.auxiliary_head(features), target)
        return self.criterion(logits, target) + AUXILIARY_WEIGHT * auxiliary
