"""A square about each hand, and differentiable crop and paste through it.

A slot holds one hand, usually the left or the right. Every image has the same slots whatever it
shows, so the amount of work never depends on the data.
"""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from zoo.models.layers.blocks import get_spatial_size

MARGIN = 1.25
MIN_SIDE = 32
MIN_PIXELS = 16
# The fraction of a mask allowed beyond each edge of its extent, so that stray pixels do not stretch it.
OUTLIER_FRACTION = 0.01
JITTER = 0.1


@dataclass(frozen=True)
class HandBoxes:
    """Each tensor is N x slots. Lengths are in pixels of an image of `size`."""

    x: Tensor
    y: Tensor
    side: Tensor
    present: Tensor
    size: tuple[int, int]

    @classmethod
    def from_masks(cls, masks: Tensor, size: tuple[int, int]) -> "HandBoxes":
        """From N x slots x h x w booleans, which cover the image at any resolution."""
        cell_height, cell_width = (
            pixels / cells for pixels, cells in zip(size, get_spatial_size(masks), strict=True)
        )
        masks = masks.float()
        rows = masks.sum(3)
        y, height = _compute_center_and_extent(rows, cell_height)
        x, width = _compute_center_and_extent(masks.sum(2), cell_width)
        side = (MARGIN * torch.maximum(height, width)).clamp(min=MIN_SIDE)
        return cls(x, y, side, rows.sum(2) * (cell_height * cell_width) >= MIN_PIXELS, size)

    def jitter(self) -> "HandBoxes":
        """A copy translated and scaled at random, as predicted boxes will be."""
        dx, dy, growth = (
            JITTER * self.side * (2 * torch.rand(3, *self.side.shape, device=self.side.device) - 1)
        )
        return replace(self, x=self.x + dx, y=self.y + dy, side=self.side + 2 * growth)

    def crop(self, features: Tensor, cells: int) -> Tensor:
        """N x C x h x w features of the whole image to (N slots) x C x cells x cells."""
        offsets = self.side[..., None] / 2 * self._compute_cell_centers(cells)
        height, width = self.size
        grid = _make_grid(
            2 * (self.x[..., None] + offsets) / width - 1, 2 * (self.y[..., None] + offsets) / height - 1
        )
        # The slots are sampled as one tall image, which avoids a copy of the features for each.
        crops = _sample_grid(features, grid.flatten(1, 2), "zeros")
        # Channels last, in which the convolutions and pools that follow are faster.
        crops = crops.permute(0, 2, 3, 1).contiguous()
        return crops.unflatten(1, (-1, cells)).flatten(0, 1).permute(0, 3, 1, 2)

    def paste(self, crops: Tensor, canvas: Tensor) -> Tensor:
        """The N x C x h x w canvas with the crop of each present slot in its box. Overlaps are averaged.

        `crops` is (N slots) x C x cells x cells.
        """
        # Where each row and column of the canvas lies in each box, from -1 to 1: N x slots x h, and x w.
        y, x = (
            ((self._compute_cell_centers(cells) + 1) * pixels - 2 * center[..., None]) / self.side[..., None]
            for cells, pixels, center in zip(
                get_spatial_size(canvas), self.size, (self.y, self.x), strict=True
            )
        )
        inside = (y.abs() <= 1)[..., :, None] & ((x.abs() <= 1) & self.present[..., None])[..., None, :]
        weights = inside[:, :, None].to(canvas.dtype)  # N x slots x 1 x h x w
        cover = weights.sum(1, True)  # N x 1 x 1 x h x w: the number of boxes over each cell
        pasted = _sample_grid(crops, _make_grid(x, y).flatten(0, 1), "border")  # (N slots) x C x h x w
        pasted = pasted.unflatten(0, (-1, int(self.side.shape[1])))
        return torch.where(cover[:, 0] > 0, (pasted * (weights / cover.clamp(min=1))).sum(1), canvas)

    def _compute_cell_centers(self, cells: int) -> Tensor:
        """From -1 to 1, as `grid_sample` measures."""
        return (2 * torch.arange(cells, device=self.side.device, dtype=self.side.dtype) + 1) / cells - 1


def _compute_center_and_extent(counts: Tensor, cell: float) -> tuple[Tensor, Tensor]:
    running, total = counts.cumsum(2), counts.sum(2, True)
    start = (running <= OUTLIER_FRACTION * total).float().sum(2)
    end = (running < (1 - OUTLIER_FRACTION) * total).float().sum(2) + 1
    return cell * (start + end) / 2, cell * (end - start)


def _make_grid(x: Tensor, y: Tensor) -> Tensor:
    return torch.stack(torch.broadcast_tensors(x[..., None, :], y[..., :, None]), -1)


def _sample_grid(maps: Tensor, grid: Tensor, padding: str) -> Tensor:
    # Half precision is too coarse for coordinates.
    dtype = torch.promote_types(maps.dtype, grid.dtype)
    return F.grid_sample(maps.to(dtype), grid.to(dtype), padding_mode=padding, align_corners=False).to(
        maps.dtype
    )
