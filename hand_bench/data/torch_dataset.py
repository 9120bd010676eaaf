"""A split as a torch dataset of `tv_tensors`."""

import io
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors

from hand_bench.data.sample import Sample
from hand_bench.errors import HandBenchError
from hand_bench.schemas import SchemaLike

if TYPE_CHECKING:
    import datasets

    from hand_bench.data.splits import SampleReader

_MAX_COPIED_BYTES = 64 << 20
_PLAIN_CHUNKS = (b"IHDR", b"IDAT", b"pHYs", b"sRGB")

Transform = Callable[[tv_tensors.Image, tv_tensors.Mask], Any]


class TorchDataset(torch.utils.data.Dataset):
    """What `to_torch` returns."""

    def __init__(self, samples: "Sequence[Sample] | SampleReader", transform: Transform | None) -> None:
        self.samples, self.transform = samples, transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> Any:
        sample = self.samples[int(index)]
        image = tv_tensors.Image(torch.from_numpy(np.array(_decode_image(sample))).permute(2, 0, 1))
        mask = tv_tensors.Mask(torch.from_numpy(sample.mask().astype(np.int64)))
        return (image, mask) if self.transform is None else self.transform(image, mask)


def _decode_image(sample: Sample) -> Image.Image:
    """A plain RGB PNG needs none of `read_image`'s conversions, which would add a tenth to its time."""
    if (path := sample.row["image"]["path"] or "").endswith(".png") and "://" not in path:
        data, offset = sample.image_bytes(), 8
        while data[offset + 4 : offset + 8] in _PLAIN_CHUNKS:  # others may hold transparency or orientation
            offset += 12 + int.from_bytes(data[offset : offset + 4])
        if data[24:26] == b"\x08\x02" and data[offset + 4 : offset + 8] == b"IEND":  # 8-bit RGB
            return Image.open(io.BytesIO(data))
    return sample.image()


def to_torch(
    dataset: "datasets.Dataset", transform: Transform | None = None, *, schema: SchemaLike | None = None
) -> TorchDataset:
    """Wrap a split as a torch dataset of `(image, mask)`, for `DataLoader` and torchvision's v2 transforms.

    `image` is a `tv_tensors.Image`, 3 x H x W uint8. `mask` is a `tv_tensors.Mask`, H x W int64, in which
    255 means "ignore".

    Args:
        dataset: One split from `hand_bench.load`.
        transform: Called as `transform(image, mask)` on each sample.
        schema: The classes of a dataset that is not from `hand_bench.load`.

    Example:
        loader = DataLoader(hand_bench.to_torch(hand_bench.load("synth-finger", split="train")), batch_size=8)
    """
    from hand_bench.data.registry import DatasetOptions
    from hand_bench.data.splits import SampleReader, has_transform, iterate_samples, resolve_split

    if isinstance(dataset, str):
        raise HandBenchError(
            f"to_torch takes one split, such as hand_bench.load({dataset!r}, split='train')."
        )
    dataset, _ = resolve_split(dataset, "train", DatasetOptions(schema=schema))
    if has_transform(dataset) or dataset.data.nbytes > _MAX_COPIED_BYTES:
        return TorchDataset(SampleReader(dataset), transform)
    # With a copy of the encoded rows, a worker starts without importing `datasets`.
    return TorchDataset(list(iterate_samples(dataset.select_columns(["id", "image", "mask"]))), transform)
