"""Segmentation losses on N x C x H x W logits and N x H x W truth of the same size.

Ignored pixels (255) do not count. A batch with no other pixels has a loss of zero, and zero gradients.

Example:
    loss = LOSSES["focal"](model(images), truth, gamma=1)
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from hand_bench.schemas import IGNORE


def cross_entropy(logits: Tensor, truth: Tensor) -> Tensor:
    """The mean of -log p, where p is the probability given to a pixel's true class."""
    return _average_labelled(_compute_pixel_losses(logits, truth), truth)


def bootstrapped(logits: Tensor, truth: Tensor, threshold: float = 0.3, min_pixels: int = 4096) -> Tensor:
    """For each image, the mean of the losses above `threshold`, or of the `min_pixels` largest if too few."""
    losses = _compute_pixel_losses(logits, truth).flatten(1)
    labelled = (truth != IGNORE).flatten(1).sum(1)
    hard = losses > threshold
    hard_count = hard.sum(1)
    hard_mean = (losses * hard).sum(1) / hard_count.clamp(min=1)
    largest = losses.topk(min(min_pixels, losses.shape[1]), sorted=False).values
    largest_mean = largest.sum(1) / labelled.clamp(1, min_pixels)
    per_image = torch.where(hard_count > min_pixels, hard_mean, largest_mean)
    return per_image.sum() / labelled.count_nonzero().clamp(min=1)


def focal(logits: Tensor, truth: Tensor, gamma: float = 2) -> Tensor:
    """The mean of -(1 - p)^gamma log p."""
    return _average_labelled(_compute_focal_losses(logits, truth, gamma), truth)


def balanced_focal(logits: Tensor, truth: Tensor, alpha: float = 3, gamma: float = 2) -> Tensor:
    """MSDB-FCN's Multi-Class Balanced Focal Loss: focal loss times alpha^-r.

    r is the fraction of its own image's labelled pixels that a pixel's class has.
    """
    losses = _compute_focal_losses(logits, truth, gamma).flatten(1)
    ids = truth.flatten(1)
    counts = ids.new_zeros(len(ids), IGNORE + 1).scatter_add_(1, ids, (ids != IGNORE).long()).to(losses.dtype)
    weights = alpha ** -(counts / counts.sum(1, keepdim=True).clamp(min=1))
    return _average_labelled(weights.gather(1, ids) * losses, truth)


def dice(logits: Tensor, truth: Tensor) -> Tensor:
    """1 minus the soft Dice score over the batch, averaged over the classes in its truth.

    Like mIoU, it gives a finger the same weight as the background.
    """
    classes = logits.shape[1]
    labelled = truth != IGNORE
    ids = truth * labelled
    probabilities = _promote_to_float32(logits).softmax(1) * labelled[:, None]
    empty = probabilities.new_zeros(len(ids), classes)  # a row an image, so that a GPU's threads clash less
    hits = empty.scatter_add(1, ids.flatten(1), probabilities.gather(1, ids[:, None]).flatten(1)).sum(0)
    true = empty.scatter_add(1, ids.flatten(1), labelled.flatten(1).to(empty.dtype)).sum(0)
    scores = 2 * hits / (probabilities.sum((0, 2, 3)) + true).clamp(min=1)
    return ((1 - scores) * (true > 0)).sum() / true.count_nonzero().clamp(min=1)


LOSSES: dict[str, Callable[..., Tensor]] = {
    "cross-entropy": cross_entropy,
    "bootstrapped": bootstrapped,
    "focal": focal,
    "balanced-focal": balanced_focal,
}


def find_boundaries(truth: Tensor) -> Tensor:
    """Where two classes meet, as a band two pixels deep on either side. Ignored pixels make no edge."""
    edges = torch.zeros_like(truth, dtype=torch.bool)
    for ids, marks in ((truth, edges), (truth.mT, edges.mT)):
        above, below = ids[:, :-1], ids[:, 1:]
        change = (above != below) & (above != IGNORE) & (below != IGNORE)
        marks[:, :-1] |= change
        marks[:, 1:] |= change
    for marks in (edges, edges.mT):
        thin = marks.clone()
        marks[:, :-1] |= thin[:, 1:]
        marks[:, 1:] |= thin[:, :-1]
    return edges & (truth != IGNORE)


def boundary_loss(boundary_logits: Tensor, truth: Tensor) -> Tensor:
    """PIDNet's class-balanced binary cross-entropy, on N x 1 x H x W logits.

    A boundary pixel is weighted by the fraction of the other pixels, and the reverse.
    """
    logits = _promote_to_float32(boundary_logits[:, 0])
    target = find_boundaries(truth).to(logits.dtype)
    fraction = _average_labelled(target, truth)
    weights = torch.lerp(fraction, 1 - fraction, target) * (truth != IGNORE)
    losses = F.binary_cross_entropy_with_logits(logits, target, weights, reduction="none")
    return _average_labelled(losses, truth)


def compute_boundary_target(boundary_logits: Tensor, truth: Tensor, threshold: float = 0.8) -> Tensor:
    """The truth for PIDNet's boundary-awareness loss: ignored except where a boundary is likely."""
    return torch.where(_promote_to_float32(boundary_logits[:, 0]).sigmoid() > threshold, truth, IGNORE)


def _promote_to_float32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _compute_pixel_losses(logits: Tensor, truth: Tensor) -> Tensor:
    return F.cross_entropy(_promote_to_float32(logits), truth, ignore_index=IGNORE, reduction="none")


def _compute_focal_losses(logits: Tensor, truth: Tensor, gamma: float) -> Tensor:
    losses = _compute_pixel_losses(logits, truth)
    # Below gamma = 1 the power has an infinite slope at zero.
    error = (1 - torch.exp(-losses)).clamp(min=1e-12)
    return error**gamma * losses


def _average_labelled(values: Tensor, truth: Tensor) -> Tensor:
    return values.sum() / (truth != IGNORE).sum().clamp(min=1)
