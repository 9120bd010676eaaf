"""MSDB-FCN: a mask branch finds each hand, and a parsing branch labels a crop of its features.

Reconstructed from the paper's text: the branches are section 4.1 and the DB-Block 4.2.
docs/models.md lists what we chose where the text is silent.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from hand_bench.errors import HandBenchError
from hand_bench.schemas import IGNORE, Schema, parse_side
from zoo.models.base import Criterion, Objective, SegmentationModel
from zoo.models.layers.backbones import ResNet
from zoo.models.layers.blocks import BatchNorm, Parallel, conv, conv_bn_relu, get_spatial_size, resize
from zoo.models.layers.hand_boxes import HandBoxes

POOL_WINDOWS = (1, 2, 3, 6)
"""Windows, not PSPNet's bins. The paper takes them from its reference 24, which we take to be MSB-FCN."""


def group_mask_classes(schema: Schema) -> tuple[list[list[int]], list[list[int]]]:
    """The schema's ids in each class of the mask branch: the classes that are no hand, then the hands.

    Hand classes that name no side share a slot of their own.
    """
    hand_ids = schema.hand_ids
    others = [[i] for i in range(len(schema)) if i not in hand_ids]
    if not others or not hand_ids:
        raise HandBenchError(
            f"MSDB-FCN's mask branch tells hands from the rest, so schema {schema.name!r} needs both "
            "hand classes and others. Set its hand_classes, or pass mask_branch=False."
        )
    hands = [[i for i in hand_ids if parse_side(schema.names[i]) == side] for side in ("left", "right", None)]
    return others, [ids for ids in hands if ids]


def make_deconvolution(inputs: int, outputs: int, factor: int) -> nn.Sequential:
    layer = nn.ConvTranspose2d(inputs, outputs, factor + 2, stride=factor, padding=1, bias=False)
    return nn.Sequential(layer, BatchNorm(outputs), nn.ReLU(inplace=True))


class MaskBranch(nn.Module):
    """Five convolutions and a transposed one, which label each pixel with its hand or with none."""

    mask_ids: Tensor
    log_fractions: Tensor

    def __init__(self, inputs: int, width: int, schema: Schema) -> None:
        super().__init__()
        others, hands = group_mask_classes(schema)
        self.hand_ids = range(len(others), len(others) + len(hands))
        self.features = nn.Sequential(
            conv_bn_relu(inputs, 2 * width),
            conv_bn_relu(2 * width, width, 3),
            conv_bn_relu(width, width, 3),
            make_deconvolution(width, width // 2, factor=2),
            conv_bn_relu(width // 2, width // 2, 3),
        )
        self.classifier = conv(width // 2, self.hand_ids.stop, bias=True)
        self.prior_width = width // 2 + self.hand_ids.stop
        mask_ids, log_fractions = torch.full((IGNORE + 1,), IGNORE), torch.zeros(len(schema), 1, 1)
        for mask_id, ids in enumerate(others + hands):
            mask_ids[ids], log_fractions[ids] = mask_id, -math.log(len(ids))
        self.register_buffer("mask_ids", mask_ids, persistent=False)
        self.register_buffer("log_fractions", log_fractions, persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the prior that the parsing branch reads."""
        features = self.features(x)
        logits = self.classifier(features)
        return logits, torch.cat([features, logits.softmax(1).to(features.dtype)], 1)

    def compute_boxes(self, mask: Tensor, size: tuple[int, int]) -> HandBoxes:
        return HandBoxes.from_masks(torch.stack([mask == i for i in self.hand_ids], 1), size)

    def expand_to_parts(self, logits: Tensor) -> Tensor:
        """Log-probabilities of the schema's classes, each hand's shared equally among its parts."""
        return (
            logits.log_softmax(1).index_select(1, self.mask_ids[: self.log_fractions.shape[0]])
            + self.log_fractions
        )


class DBBlock(nn.Module):
    """Enlarges by deconvolution and by bilinear interpolation, and weighs the two with a 1x1 (equation 1)."""

    def __init__(self, width: int, factor: int, upsampling: str) -> None:
        super().__init__()
        self.enlarge = Parallel()
        if upsampling != "bilinear":
            self.enlarge.append(make_deconvolution(width, width, factor))
        if upsampling != "deconvolution":
            self.enlarge.append(
                nn.Upsample(scale_factor=factor, mode="bilinear") if factor > 1 else nn.Identity()
            )
        self.weigh = conv(len(self.enlarge) * width, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.weigh(self.enlarge(x))


class ParsingBranch(nn.Module):
    def __init__(self, inputs: Sequence[int], prior: int, width: int, classes: int, upsampling: str) -> None:
        super().__init__()
        widths = (width // 2, width // 2, width, 2 * width)
        self.reduce = nn.ModuleList(map(conv_bn_relu, inputs, widths))
        self.fusion = conv_bn_relu(sum(widths) + prior, 2 * width)
        self.pyramid = Parallel(
            *(
                nn.Sequential(nn.AvgPool2d(p), conv_bn_relu(2 * width, width), DBBlock(width, p, upsampling))
                for p in POOL_WINDOWS
            )
        )
        self.head = nn.Sequential(
            conv_bn_relu(len(POOL_WINDOWS) * width, width),  # equation 2
            conv_bn_relu(width, width, 3),
            conv(width, classes, bias=True),
        )

    def fuse(self, stages: Sequence[Tensor], *prior: Tensor) -> Tensor:
        """Every stage of the backbone and the mask branch's prior, as one map at 1/4."""
        maps = [*(reduce(stage) for reduce, stage in zip(self.reduce, stages, strict=True)), *prior]
        return self.fusion(torch.cat([resize(x, get_spatial_size(stages[0])) for x in maps], 1))

    def forward(self, x: Tensor) -> Tensor:
        """Logits for fused features whose size every pooling window divides."""
        return self.head(self.pyramid(x))


class MSDBFCN(SegmentationModel):
    classifiers = ("parsing.head.2",)

    def __init__(
        self,
        schema: Schema,
        backbone: str,
        stride: int,
        width: int,
        crop: int,
        paste_stride: int,
        mask_branch: bool,
        upsampling: str,
    ) -> None:
        super().__init__(schema)
        self.crop, self.paste_stride = crop, paste_stride
        self.stages = ("mask", "parsing", "all") if mask_branch else ("parsing", "all")
        self.backbone = ResNet(backbone, stride)
        self.mask = MaskBranch(self.backbone.widths[-1], width, schema) if mask_branch else None
        prior = self.mask.prior_width if self.mask else 0
        self.parsing = ParsingBranch(self.backbone.widths, prior, width, len(schema), upsampling)

    def segment(self, x: Tensor) -> Tensor:
        if self.mask:
            return self.segment_hands(x)[0]
        # With nothing to locate the hands, the whole image is the crop.
        features, unit = self.parsing.fuse(self.backbone(x)), math.lcm(*POOL_WINDOWS)
        return self.parsing(
            resize(features, [math.ceil(length / unit) * unit for length in get_spatial_size(features)])
        )

    def segment_hands(self, x: Tensor, boxes: HandBoxes | None = None) -> tuple[Tensor, Tensor]:
        """The parts' log-probabilities and the mask's logits. Only training gives `boxes`."""
        assert self.mask
        stages = self.backbone(x)
        mask_logits, prior = self.mask(stages[-1])
        canvas = resize(
            mask_logits, [math.ceil(length / self.paste_stride) for length in get_spatial_size(x)]
        )
        if boxes is None:
            boxes = self.mask.compute_boxes(canvas.max(1).indices, get_spatial_size(x))
        crops = boxes.crop(self.parsing.fuse(stages, prior), self.crop)
        return boxes.paste(self.parsing(crops).log_softmax(1), self.mask.expand_to_parts(canvas)), mask_logits

    def make_objective(self, criterion: Criterion, stage: str) -> Objective:
        if not self.mask:
            return Objective(self, criterion)
        self.parsing.requires_grad_(stage != "mask")
        self.mask.requires_grad_(stage != "parsing")
        return (MaskObjective if stage == "mask" else DualObjective)(self, criterion)


class MaskObjective(Objective):
    """The first stage: the mask branch's loss, on the target merged into its classes."""

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        logits, _ = self.model.mask(self.model.backbone(self.model.normalise(images))[-1])
        return self.criterion(logits, self.model.mask.mask_ids[target])


class DualObjective(Objective):
    """The sum of both branches' losses.

    The mask's loss is kept while its branch is frozen, or the shared backbone would drift away from that
    branch. For the same reason the frozen branch's batch-norm statistics keep following the backbone.
    """

    def forward(self, images: Tensor, target: Tensor) -> Tensor:
        mask_target = self.model.mask.mask_ids[target]
        boxes = (
            self.model.mask.compute_boxes(mask_target, get_spatial_size(images)).jitter()
            if self.model.training
            else None
        )
        logits, mask_logits = self.model.segment_hands(self.model.normalise(images), boxes)
        return self.criterion(logits, target) + self.criterion(mask_logits, mask_target)
