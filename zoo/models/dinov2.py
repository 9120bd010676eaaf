"""DINOv2-small with a light decoder.

The transformer classifies each patch. Pixel shuffles spread its tokens over a quarter of the
input's resolution, where a shallow detail path supplies the edges that a patch is too coarse for.
"""

import functools
import math
from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.backends.flops import trace_gflops
from hand_bench.backends.torch_model import to_float_images
from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import JOINT_HEAD, SEGMENTER
from hand_bench.inference.sizes import Size
from hand_bench.schemas import Schema
from zoo.models.base import Criterion, Objective, SegmentationModel, State, isolate_torch_state
from zoo.models.joint_head import JointHead
from zoo.models.layers.backbones import Backbone
from zoo.models.layers.blocks import conv, resize

PATCH = 14
STRIDE = 16
"""Input pixels to a patch: the transformer sees the input at 14/16 of its size."""
READ_BLOCKS = (6, 9, 12)
FROZEN_BLOCKS = 3
"""The first blocks keep what they learned from real images, and need no backward pass."""
JOINT_HEAD_FILE = Path(__file__).parents[1] / "weights/dinov2-s.synth/joint_head.safetensors"
_BACKBONE_SAMPLE_KEY = "backbone_sample"
_POSITION_GRID = 16


class VisionTransformer(Backbone):
    """ViT-S/14 with four registers (Oquab et al., 2023; Darcet et al., 2023), for any grid of patches."""

    width = 384

    def __init__(self) -> None:
        import timm

        name = "vit_small_patch14_reg4_dinov2"
        network = timm.create_model(name, num_classes=0, img_size=PATCH * _POSITION_GRID)
        super().__init__(network, f"{name}.lvd142m")

    def adapt(self, stored: dict[str, Tensor]) -> dict[str, Tensor]:
        """The published position embedding is 37 x 37. Shrunk once, it needs no antialiasing later."""
        from timm.layers import resample_abs_pos_embed

        if "pos_embed" not in stored:
            return stored
        grid = [_POSITION_GRID, _POSITION_GRID]
        return stored | {"pos_embed": resample_abs_pos_embed(stored["pos_embed"], grid, num_prefix_tokens=0)}

    def forward(self, x: Tensor) -> Tensor:
        """The normalised tokens of `READ_BLOCKS`, side by side, as an N x 1152 x rows x columns map."""
        net = self.network
        patches = net.patch_embed.proj(x)
        rows, columns = patches.shape[-2:]
        positions = net.pos_embed.unflatten(1, (_POSITION_GRID, _POSITION_GRID)).permute(0, 3, 1, 2)
        patches = patches + F.interpolate(positions, (rows, columns), mode="bilinear")
        prefix = torch.cat([net.cls_token, net.reg_token], 1).expand(x.shape[0], -1, -1)
        tokens, features = torch.cat([prefix, patches.flatten(2).mT], 1), []
        for number, block in enumerate(net.blocks, 1):
            tokens = block(tokens)
            if number in READ_BLOCKS:
                features.append(net.norm(tokens[:, net.num_prefix_tokens :]))
        return torch.cat(features, 2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def sample_weights(self) -> Tensor:
        """The last values of every parameter. Any training changes them, and reading them costs no hash."""
        return torch.cat([weight.detach().flatten()[-4:] for weight in self.parameters()])


def _make_conv_relu(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Without batch norm, whose statistics would differ between whole scenes and hand crops."""
    layer = conv(inputs, outputs, kernel, stride=stride, bias=True)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layer, nn.ReLU(inplace=True))


class DINOv2(SegmentationModel):
    classifiers = ("head.2",)

    def __init__(self, schema: Schema) -> None:
        super().__init__(schema)
        self.backbone = VisionTransformer()
        self.upsample = nn.Sequential(
            conv(len(READ_BLOCKS) * self.backbone.width, 4 * 96, bias=True),
            nn.ReLU(inplace=True),
            nn.PixelShuffle(2),
            _make_conv_relu(96, 96, 3),
            _make_conv_relu(96, 4 * 64, 1),
            nn.PixelShuffle(2),
        )
        self.detail = nn.Sequential(
            _make_conv_relu(3, 16, 3, 2), _make_conv_relu(16, 32, 3, 2), _make_conv_relu(32, 32, 3)
        )
        self.head = nn.Sequential(
            _make_conv_relu(64 + 32, 64, 3), _make_conv_relu(64, 64, 3), conv(64, len(schema), bias=True)
        )

    def segment(self, x: Tensor) -> Tensor:
        rows, columns = (math.ceil(length / STRIDE) for length in x.shape[-2:])
        tokens = self.backbone(resize(x, (PATCH * rows, PATCH * columns)))
        detail = self.detail(resize(x, (STRIDE * rows, STRIDE * columns)))
        return self.head(torch.cat([self.upsample(tokens), detail], 1))

    @property
    def network_names(self) -> tuple[str, ...]:
        return (SEGMENTER,) if self.get_joint_head() is None else (SEGMENTER, JOINT_HEAD)

    def get_joint_head(self) -> JointHead | None:
        """The head in `JOINT_HEAD_FILE`, or None if there is none or it was trained on another backbone.

        It is not a submodule, so the state dict, its hash and the parameter count do not include it.
        """
        if self.device.type == "meta" or not JOINT_HEAD_FILE.exists():
            return None
        head, expected_sample = _load_joint_head(JOINT_HEAD_FILE, self.device, self.dtype)
        return head if torch.equal(self.backbone.sample_weights(), expected_sample) else None

    def serialize_joint_head(self, state: State) -> bytes:
        """The contents of `JOINT_HEAD_FILE`: a head's weights in float16, and a sample of this backbone's."""
        state = {key: value.half() if value.numel() > 4096 else value for key, value in state.items()}
        return safetensors.torch.save(state | {_BACKBONE_SAMPLE_KEY: self.backbone.sample_weights()})

    def compute_outputs(self, name: str, images: Tensor) -> Mapping[str, Tensor]:
        if name == SEGMENTER:
            return super().compute_outputs(name, images)
        return self._get_joint_network()(self.normalise(to_float_images(images, self.dtype)))

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        if network == SEGMENTER:
            return super().count_gflops(size)
        return trace_gflops(self._get_joint_network(), size, "the joint head")

    def _get_joint_network(self) -> nn.Module:
        if not torch.compiler.is_exporting() and self.get_joint_head() is None:
            raise HandBenchError("The joint head is not installed, or no longer fits the backbone's weights.")
        return _JointNetwork(self.backbone, _load_joint_head(JOINT_HEAD_FILE, self.device, self.dtype)[0])

    def pretrained_layers(self) -> list[nn.Module]:
        return list(self.backbone.network.blocks)

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        net = self.backbone.network
        self.backbone.requires_grad_(False)
        for layer in (*net.blocks[FROZEN_BLOCKS:], net.norm):
            layer.requires_grad_(True)
        for block in net.blocks:  # on a CPU, the fused kernel's backward pass is the slower one
            block.attn.fused_attn = self.mean.is_cuda
        return Objective(self, criterion)


class _JointNetwork(nn.Module):
    def __init__(self, backbone: VisionTransformer, head: JointHead) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, crops: Tensor) -> dict[str, Tensor]:
        return self.head(self.backbone(crops), crops)


@functools.cache
def _load_joint_head(path: Path, device: torch.device, dtype: torch.dtype) -> tuple[JointHead, Tensor]:
    with isolate_torch_state():
        state, head = safetensors.torch.load_file(path), JointHead().float()
        backbone_sample = state.pop(_BACKBONE_SAMPLE_KEY)
        head.load_state_dict(state)
        return head.eval().requires_grad_(False).to(device, dtype), backbone_sample.to(device, dtype)
