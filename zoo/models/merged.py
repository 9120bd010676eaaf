"""Trained weights that predict a coarser schema than the one they were trained on."""

from collections.abc import Mapping

from torch import Tensor, nn

from hand_bench.backends.wrappers import merge_logits
from hand_bench.inference.model_interface import SEGMENTER, Provenance
from hand_bench.inference.sizes import Size
from hand_bench.schemas import Schema
from zoo.models.base import SegmentationModel
from zoo.record import Record


class MergedModel(SegmentationModel):
    """A zoo model whose probabilities are summed into `schema`. It shares the weights of `model`."""

    def __init__(self, model: SegmentationModel, schema: Schema) -> None:
        super().__init__(schema)
        self.model, self.trained_frames = model, model.trained_frames
        self.architecture, self.options, self.record = model.architecture, model.options, model.record

    def forward(self, images: Tensor, *, own_size: bool = False) -> Tensor:
        if SEGMENTER in self.network_names:
            return super().forward(images, own_size=own_size)
        return merge_logits(self.model(images, own_size=own_size), self.model.schema, self.schema)

    def coarse_logits(self, images: Tensor) -> Tensor:
        return merge_logits(self.model.coarse_logits(images), self.model.schema, self.schema)

    def compute_outputs(self, name: str, images: Tensor) -> Mapping[str, Tensor]:
        compute = super().compute_outputs if name == SEGMENTER else self.model.compute_outputs
        return compute(name, images)

    def current_record(self, name: str | None = None) -> Record:
        """The record of the weights, with the merged schema. Its scores were measured in the finer one."""
        return self.model.current_record(name).replace(schema=self.schema.to_json(), scores={})

    @property
    def network_names(self) -> tuple[str, ...]:
        return self.model.network_names

    @property
    def runtime(self) -> str:
        return self.model.runtime

    def input_size(self, image_size: Size) -> Size:
        return self.model.input_size(image_size)

    def check_can_run(self, size: Size | None, refine: bool) -> None:
        self.model.check_can_run(size, refine)

    def provenance(self) -> Provenance:
        return self.model.provenance()

    def counted_network(self) -> nn.Module:
        return self.model.counted_network()

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        return self.model.count_gflops(size, network)
