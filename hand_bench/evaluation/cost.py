"""What a network costs: its parameters, and its multiply-adds as fvcore counts them."""

import functools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from hand_bench.backends import flops
from hand_bench.errors import HandBenchError
from hand_bench.inference.joints import CROP_SIDES
from hand_bench.inference.model_interface import DETECTOR, ESTIMATOR, Model
from hand_bench.inference.sizes import Size

STANDARD_SIZE = (480, 640)
_MAX_SIZES_COUNTED = 6


def count_params(module: nn.Module | Model) -> int:
    """The number of parameters, frozen or not. One that several layers share counts once.

    Args:
        module: A zoo model, an exported one, or any torch module.

    Example:
        count_params(zoo.get("fingerseg"))
    """
    return module.count_params() if isinstance(module, Model) else flops.count_params(module)


def count_gflops(module: nn.Module | Model, size: Size = STANDARD_SIZE) -> float:
    """10^9 multiply-adds for one RGB image, in eval mode. Raises if they cannot all be counted.

    Args:
        module: A zoo model, an exported one, or any torch module.
        size: The image's height and width. A pretrained model is counted at this very size, and not at
            the working resolution to which it would scale such an image.

    Example:
        count_gflops(zoo.get("fingerseg"), (480, 640))
    """
    if not isinstance(module, Model):
        return flops.trace_gflops(module, size)
    if DETECTOR in module.network_names:  # the image, and the crop of one hand
        return module.count_gflops(size, DETECTOR) + module.count_gflops(
            (CROP_SIDES[ESTIMATOR],) * 2, ESTIMATOR
        )
    return module.count_gflops(size)


@dataclass(frozen=True)
class Cost:
    """The fields of a result that state its cost."""

    params: int | None = None
    gflops: float | None = None
    scored_gflops: float | None = None
    no_cost_reason: str | None = None


def measure_cost(model: Model, passes: Counter[tuple[str, Size]], image_count: int) -> Cost:
    """The cost of a run, given how often each network ran at each size. A failure to count is recorded."""
    count = functools.cache(model.count_gflops)
    params = gflops = scored_gflops = reason = None
    try:
        params = model.count_params()
        scored_gflops = sum(_sum_gflops(count, passes, name) for name in model.network_names) / image_count
        gflops = count_gflops(model)  # a network of one fixed size has no cost here
    except HandBenchError as error:
        reason = str(error)
    return Cost(params, gflops, scored_gflops, reason)


def _sum_gflops(
    count: Callable[[Size, str], float], passes: Counter[tuple[str, Size]], network: str
) -> float:
    """Counting takes as long as a pass, so rare sizes are scaled by area from the nearest common one."""
    sizes = Counter({size: calls for (name, size), calls in passes.items() if name == network})
    counted, total = [size for size, _ in sizes.most_common(_MAX_SIZES_COUNTED)], 0.0
    for size, calls in sizes.items():
        area = math.prod(size)
        nearest = size if size in counted else min(counted, key=lambda other: abs(math.prod(other) - area))
        total += calls * count(nearest, network) * area / math.prod(nearest)
    return total
