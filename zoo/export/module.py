"""An exported file as a torch module, which is what `zoo.get` returns for every name."""

import torch
from torch import Tensor, nn

from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import SEGMENTER
from hand_bench.inference.sizes import Size
from hand_bench.io.files import StrPath
from zoo.export.model import load_exported_model
from zoo.models.base import SegmentationModel


class ExportedModule(SegmentationModel):
    """It has no parameters, and delegates everything to `exported`."""

    def __init__(self, path: StrPath) -> None:
        exported = load_exported_model(path)
        super().__init__(exported.schema)
        self.exported, self.record, self.trained_frames = exported, exported.record, exported.trained_frames
        self.architecture, self.options = exported.record.architecture, exported.record.options
        self.eval()

    @property
    def network_names(self) -> tuple[str, ...]:
        return self.exported.network_names

    @property
    def runtime(self) -> str:
        return self.exported.runtime

    def input_size(self, image_size: Size) -> Size:
        return self.exported.input_size(image_size)

    def check_can_run(self, size: Size | None, refine: bool) -> None:
        self.exported.check_can_run(size, refine)

    def move_to(self, device: str | None) -> None:
        self.exported.move_to(device)

    def counted_network(self) -> nn.Module:
        return self.exported.build_architecture().counted_network()

    def count_gflops(self, size: Size, network: str = SEGMENTER) -> float:
        return self.exported.count_gflops(size, network)

    def compute_outputs(self, name: str, images: Tensor) -> dict[str, Tensor]:
        outputs = self.exported.run_network(name, images.cpu().numpy())
        return {key: torch.from_numpy(array) for key, array in outputs.items()}

    def coarse_logits(self, images: Tensor) -> Tensor:
        if SEGMENTER not in self.network_names:
            raise HandBenchError(f"{self.exported.path} has no segmentation network. Use zoo.HandParser.")
        pixels = (images.detach().float() * 255).round().clamp(0, 255).byte().permute(0, 2, 3, 1)
        return self.compute_outputs(SEGMENTER, pixels)["logits"].to(images)
