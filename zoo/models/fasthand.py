"""`fasthand` as a zoo model: a detector and a crop estimator, which the inference pipeline connects."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from hand_bench.backends.flops import trace_gflops
from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, SEGMENTER
from hand_bench.inference.pipeline import Pipeline
from hand_bench.inference.sizes import Size
from hand_bench.io.files import StrPath
from hand_bench.schemas import Schema, get_schema
from zoo.models.base import SegmentationModel, check_images
from zoo.models.fasthand_networks import CROP_SIZE, Detector, Estimator
from zoo.models.layers.backbones import Backbone
from zoo.models.layers.blocks import get_spatial_size

DETECTOR_RESOLUTION = 288
_OTHER_CLASS_LOGIT = -100.0


class FastHand(SegmentationModel):
    """`detector` and `estimator` are the modules to train. Both take N x 3 x H x W RGB in 0..255."""

    def __init__(self, schema: Schema) -> None:
        if schema.names != get_schema("finger").names:
            raise HandBenchError(
                f"fasthand trains only in schema 'finger', got {schema.name!r}. Its trained weights can be "
                "merged into a coarser schema; for other classes use another architecture."
            )
        super().__init__(schema, "none")
        self.detector, self.estimator = Detector(), Estimator()

    def forward(self, images: Tensor, *, own_size: bool = False) -> Tensor:
        """The pipeline's masks as N x 14 x H x W logits: 0 for a pixel's class and -100 for the others."""
        check_images(images)
        if self.training:
            self.coarse_logits(images)
        arrays = (
            (255 * images.detach().float()).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
        )
        masks = Pipeline(self, get_spatial_size(images) if own_size else None).predict_masks(list(arrays))
        classes = torch.stack([torch.tensor(mask, device=images.device) for mask in masks]).long()
        logits = images.new_full((len(images), len(self.schema), *images.shape[2:]), _OTHER_CLASS_LOGIT)
        return logits.scatter_(1, classes[:, None], 0)

    def segment(self, x: Tensor) -> Tensor:
        raise HandBenchError(
            "fasthand's mask is assembled from crops, so it has no gradient. Call model.eval() to predict; "
            "to train, use zoo.train or call model.detector and model.estimator."
        )

    def compute_outputs(self, name: str, images: Tensor) -> Mapping[str, Tensor]:
        return self.get_submodule(name)(images.permute(0, 3, 1, 2).to(self.dtype))

    @property
    def network_names(self) -> tuple[str, ...]:
        return DETECTOR, ESTIMATOR

    @property
    def resolution(self) -> int:
        return super().resolution or DETECTOR_RESOLUTION

    @property
    def crop_side(self) -> int:
        return CROP_SIZE

    def counted_network(self) -> nn.Module:
        return _OneHand(self)

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        """The cost of one network, or by default of the detector at `size` and one crop."""
        module = self.counted_network() if network == SEGMENTER else self.get_submodule(network)
        return trace_gflops(module, size, self.architecture)

    def load_pretrained_backbone(self, file: StrPath | None = None) -> None:
        import timm

        source = Backbone(timm.create_model("mobilenetv2_100", features_only=True), "mobilenetv2_100.ra_in1k")
        source.load_pretrained(file)
        stem = nn.Sequential(source.network.conv_stem, source.network.bn1, source.network.blocks[0])
        for backbone in (self.detector.backbone, self.estimator.backbone):
            backbone.stem.load_state_dict(stem.state_dict())
            for stage, source_stage in zip(backbone.stages, source.network.blocks[1:], strict=False):
                stage.load_state_dict(source_stage.state_dict())


class _OneHand(nn.Module):
    """The computation for an image with one hand and one estimator pass."""

    def __init__(self, model: FastHand) -> None:
        super().__init__()
        self.detector, self.estimator = model.detector, model.estimator

    def forward(self, images: Tensor) -> list[Tensor]:
        height, width = get_spatial_size(images)
        detections = self.detector(F.pad(images, (0, -width % 32, 0, -height % 32)))
        return [*detections.values(), *self.estimator(images.new_zeros(1, 3, CROP_SIZE, CROP_SIZE)).values()]
