"""torchvision transforms that know a schema's left and right classes."""

from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

from hand_bench.errors import HandBenchError
from hand_bench.schemas import SchemaLike, get_schema


class RandomHorizontalFlip(v2.RandomHorizontalFlip):
    """Flip an image and its mask, and swap the mask's left and right classes.

    A mirrored left hand looks like a right hand, so torchvision's own flip would teach both as `left`.

    Args:
        schema: The schema of the masks, such as `hand_bench.schema_of(dataset)`.
        p: The probability of a flip.

    Example:
        flip = hand_bench.transforms.RandomHorizontalFlip(hand_bench.schema_of(dataset), p=0.5)
        image, mask = hand_bench.to_torch(dataset, transform=flip)[0]
    """

    def __init__(self, schema: SchemaLike, p: float = 0.5) -> None:
        super().__init__(p)
        self._swap_table = torch.from_numpy(get_schema(schema).swap_table.copy())

    def check_inputs(self, flat_inputs: list[Any]) -> None:
        arrays = [each for each in flat_inputs if isinstance(each, Image.Image) or hasattr(each, "__array__")]
        plain = [each for each in arrays if not isinstance(each, tv_tensors.TVTensor)]
        if plain and len(arrays) > 1 and not any(isinstance(each, tv_tensors.Mask) for each in arrays):
            raise HandBenchError(
                "RandomHorizontalFlip cannot identify the mask among its inputs, so it cannot swap left and "
                "right. Wrap it in torchvision.tv_tensors.Mask, as hand_bench.to_torch does."
            )

    def transform(self, inpt: Any, params: dict[str, Any]) -> Any:
        flipped = super().transform(inpt, params)
        if not isinstance(inpt, tv_tensors.Mask):
            return flipped
        ids = flipped.as_subclass(torch.Tensor)
        # An ignore index such as -100 lies outside the table, and stays as it is.
        swapped = self._swap_table.to(ids.device, ids.dtype)[ids.clamp(0, 255).long()]
        return tv_tensors.wrap(torch.where((ids >= 0) & (ids <= 255), swapped, ids), like=inpt)
