"""Backbones with published weights. They are built at random, and `load_pretrained` fetches timm's."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath, compute_sha256, write_text
from zoo.models.layers.blocks import BatchNorm, conv

_FILE = "model.safetensors"


class Backbone(nn.Module):
    """`network` has the parameter names of timm's published model `weights`."""

    def __init__(self, network: nn.Module, weights: str) -> None:
        super().__init__()
        self.network: Any = network
        self.repo = f"timm/{weights}"

    def load_pretrained(self, file: StrPath | None = None) -> None:
        """Load the published weights, from the Hub or from a copy of their file."""
        hint = f"Give a copy of {_FILE} from the Hub repository {self.repo}, as --backbone-file PATH."
        try:
            path = _fetch_weights(self.repo) if file is None else Path(file).expanduser()
        except HandBenchError as error:
            raise HandBenchError(f"{error} {hint}") from error
        try:
            stored = self.adapt(load_file(path))
        except (OSError, SafetensorError) as error:
            raise HandBenchError(f"{path} cannot be read as safetensors: {error}. {hint}") from error
        expected = self.network.state_dict()
        # The file's classifier has no use here, but any other extra layer means a deeper network.
        parts = {key.partition(".")[0] for key in expected}
        stored = {key: value for key, value in stored.items() if key.partition(".")[0] in parts}
        for key in sorted(expected.keys() | stored.keys()):
            if key not in expected or key not in stored or expected[key].shape != stored[key].shape:
                raise HandBenchError(f"{path} holds another network: {key} does not match. {hint}")
        self.network.load_state_dict(stored)

    def adapt(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published tensors in the shapes that `network` has."""
        return stored


def _fetch_weights(repo: str) -> Path:
    """The cached file, checked against the SHA-256 that it had when it was first fetched."""
    from hand_bench.hub.repository import Repository, evict_on_error

    path = Repository(repo, "model").fetch(_FILE)
    checksum, checksum_path = compute_sha256(path), path.with_name(".hand-bench.sha256")
    if checksum_path.exists() and checksum_path.read_text() != checksum:
        with evict_on_error(path, checksum_path):
            raise HandBenchError(f"{path} has the wrong checksum, so it was removed. Try again.")
    with suppress(OSError):  # the cache may be read-only
        if not checksum_path.exists():
            write_text(checksum_path, checksum)
    return path


def _create_timm_model(name: str, **settings: Any) -> Any:
    import timm

    return timm.create_model(name, pretrained=False, num_classes=0, **settings)


class ResNet(Backbone):
    """Returns the outputs of its four stages. Stages that would pass `stride` are dilated instead."""

    def __init__(self, name: str, stride: int = 32) -> None:
        super().__init__(_create_timm_model(name, output_stride=stride), f"{name}.a1_in1k")
        self.widths: list[int] = [stage["num_chs"] for stage in self.network.feature_info[1:]]

    def forward(self, x: Tensor) -> list[Tensor]:
        return self.network.forward_intermediates(x, indices=4, intermediates_only=True)


class DilatedDenseNet(Backbone):
    """DenseNet-121 at stride 8."""

    width = 1024

    def __init__(self) -> None:
        super().__init__(_create_timm_model("densenet121"), "densenet121.ra_in1k")
        features = self.network.features
        features.transition1.pool.ceil_mode = True
        features.transition2.pool = features.transition3.pool = nn.Identity()
        for block, rate in ((features.denseblock3, 2), (features.denseblock4, 4)):
            for layer in block.values():
                layer.conv2.dilation = layer.conv2.padding = (rate, rate)

    def forward(self, x: Tensor) -> Tensor:
        return self.network.features(x)


class VGG16(Backbone):
    """Five stages, run one at a time, because their users pool in their own ways.

    timm's own always builds the 120 M parameters of fc6 and fc7, which only FCN-8s uses.
    """

    STAGES = ((64, 2), (128, 2), (256, 3), (512, 3), (512, 3))

    def __init__(self, *, batch_norm: bool) -> None:
        super().__init__(nn.Module(), "vgg16_bn.tv_in1k" if batch_norm else "vgg16.tv_in1k")
        self.network.features = layers = nn.Sequential()
        self.spans, inputs = [], 3
        for width, depth in self.STAGES:
            start = len(layers)
            for _ in range(depth):
                layer = conv(inputs, width, 3, bias=True)
                nn.init.kaiming_normal_(layer.weight)
                layers.extend([layer, *([BatchNorm(width)] if batch_norm else []), nn.ReLU(inplace=True)])
                inputs = width
            self.spans.append(range(start, len(layers)))
            layers.append(nn.Identity())  # where timm pools

    def forward(self, x: Tensor, stage: int) -> Tensor:
        for layer in self.spans[stage]:
            x = self.network.features[layer](x)
        return x
