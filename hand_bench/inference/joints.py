"""Estimating a hand's joints from an approximate ROI, with an estimator or a joint head."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from hand_bench.inference.model_interface import ESTIMATOR, JOINT_HEAD, Outputs
from hand_bench.inference.rois import ROI, compute_roi, crop_roi

RunNetwork = Callable[[str, Sequence[np.ndarray]], list[Outputs]]
"""From a network's name and H x W x 3 images to each image's outputs."""

CROP_SIDES = {ESTIMATOR: 160, JOINT_HEAD: 168}
CROP_PADDING = 115
_MAX_PASSES = 3
_MIN_PRESENCE_TO_REFINE = 0.2
_MAX_OFFSET, _MAX_LOG_SCALE, _MAX_ROTATION = 0.1, 0.18, 0.35  # between a crop and the ROI of its joints
_DUPLICATE_DISTANCE = 0.12  # the mean distance between joints, as a fraction of the ROI's size


class Pose(NamedTuple):
    """What a network estimates from one crop."""

    joints: np.ndarray
    """21 x 3, in the image's pixels."""
    roi: ROI
    """The ROI of the joints."""
    crop: ROI
    """The ROI that the network read."""
    outputs: Outputs

    def is_duplicate(self, other: "Pose") -> bool:
        """Whether both are estimates of one hand."""
        distance = np.hypot(*(self.joints - other.joints).T[:2]).mean()
        return bool(distance < _DUPLICATE_DISTANCE * max(self.roi.size, other.roi.size))


def estimate_poses(
    run: RunNetwork, network: str, image: np.ndarray, rois: Sequence[ROI], tracked: Sequence[ROI]
) -> list[Pose]:
    """A pose for each ROI. A crop that was off center, scale or upright is read again from its joints.

    An ROI that is among the `tracked` has twice the tolerance, since the next frame corrects it.
    """
    poses: dict[int, Pose] = {}
    pending = dict(enumerate(rois))
    for _ in range(_MAX_PASSES):
        crops = [crop_roi(image, roi, CROP_SIDES[network], CROP_PADDING) for roi in pending.values()]
        for (index, roi), outputs in zip(pending.items(), run(network, crops), strict=True):
            cos, sin = math.cos(roi.angle), math.sin(roi.angle)
            rotation = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
            joints = outputs["joints"] @ rotation * (roi.size / 2) + (roi.x, roi.y, 0)
            joints[:, 2] -= joints[0, 2]
            poses[index] = Pose(joints, compute_roi(joints), roi, outputs)
        pending = {
            index: poses[index].roi
            for index in pending
            if _measure_misalignment(poses[index]) > 1 + (rois[index] in tracked)
        }
    return list(poses.values())


def _measure_misalignment(pose: Pose) -> float:
    """The largest difference between the crop and the joints' ROI, relative to its tolerance."""
    if pose.outputs["presence"] < _MIN_PRESENCE_TO_REFINE:
        return 0
    return max(
        pose.roi.measure_offset(pose.crop) / _MAX_OFFSET,
        abs(math.log(pose.roi.size / pose.crop.size)) / _MAX_LOG_SCALE,
        abs(math.remainder(pose.roi.angle - pose.crop.angle, math.tau)) / _MAX_ROTATION,
    )
