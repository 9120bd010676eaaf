"""The losses of the detector, the estimator and the joint head."""

import torch
import torch.nn.functional as F
from torch import Tensor

from hand_bench.inference.rois import JOINT_MARGIN
from hand_bench.schemas import IGNORE
from zoo.models.fasthand_networks import BASE_ROI_SIZE, DETECTOR_STRIDE, MASK_CLASSES
from zoo.models.joint_head import make_grid
from zoo.training.fasthand.augment import HandTargets

_bce = F.binary_cross_entropy_with_logits


@torch.autocast("cpu", enabled=False)
@torch.autocast("cuda", enabled=False)
def compute_crop_loss(outputs: dict[str, Tensor], targets: HandTargets) -> Tensor:
    """Return the loss of the estimator's or the joint head's raw outputs."""
    (presence, is_right), joints = targets["flags"].unbind(1), targets["joints"][..., :2]
    index, pinky = (joints[:, 5::12] - joints[:, :1]).unbind(1)
    is_facing = (index[:, 0] * pinky[:, 1] > index[:, 1] * pinky[:, 0]) ^ is_right
    flags = torch.stack([presence, is_right, is_facing], 1).float()

    def average_positives(values: Tensor) -> Tensor:
        return (values.reshape(len(values), -1).mean(1) * presence).sum() / presence.sum().clamp(1)

    errors = (outputs["joints"][..., :2] - joints + 1e-6).norm(dim=2)
    joint_loss = average_positives((errors + 0.05).sqrt() - 0.05**0.5)
    heatmap_logits = outputs["heatmap_logits"]
    cells = make_grid(round(heatmap_logits.shape[2] ** 0.5), joints.device)[0].flatten(1).T
    target_heatmaps = (-((cells - joints.clamp(-1, 1)[:, :, None]) ** 2).sum(3) / (2 * 0.07**2)).softmax(2)
    heatmap_loss = average_positives(-(target_heatmaps * heatmap_logits.log_softmax(2)).sum(2))
    depth_loss = average_positives((outputs["joints"][..., 2] - targets["joints"][..., 2]).abs())
    visibility_loss = average_positives(
        _bce(outputs["visibility_logits"], targets["visibility"], reduction="none")
    )
    flag_losses = _bce(outputs["flag_logits"].float(), flags, reduction="none")
    presence_loss, side_loss = flag_losses[:, 0].mean(), average_positives(flag_losses[:, 1])
    mask_loss = torch.zeros_like(joint_loss)
    if "mask_logits" in outputs:
        class_ids = torch.arange(len(MASK_CLASSES), device=joints.device).view(1, -1, 1, 1)
        weighted_targets = F.avg_pool2d((targets["masks"] == class_ids).float(), 2) * (
            0.5 + 0.5 * (class_ids > 1)
        )
        mask_loss = -(weighted_targets * outputs["mask_logits"].float().log_softmax(1)).sum(1).mean()
    loss = 6 * joint_loss + 0.4 * heatmap_loss + 2 * depth_loss + 0.3 * visibility_loss + 4 * mask_loss
    return loss + presence_loss + side_loss + 0.3 * average_positives(flag_losses[:, 2])


@torch.autocast("cpu", enabled=False)
@torch.autocast("cuda", enabled=False)
def compute_detector_loss(outputs: dict[str, Tensor], targets: HandTargets) -> Tensor:
    """Return the detector's loss. Hands with 2 to 7 visible joints are ignored."""
    masks = targets["masks"]
    is_person, is_labelled = (F.avg_pool2d(each.float(), 4) for each in (masks > 0, masks != IGNORE))
    person_loss = _bce(outputs["person_logits"].float(), is_person, (is_labelled == 1).float())
    if "joints" not in targets:
        return 2 * person_loss
    joints, visible_count, image_size = targets["joints"], targets["visibility"].sum(2), masks.shape[-1]
    direction = F.normalize(joints[:, :, 5::4].mean(2) - joints[:, :, 0], dim=2)
    axes = torch.stack([torch.stack([-direction[..., 1], direction[..., 0]], 2), -direction], 2)
    rotated = joints @ axes.mT
    center = ((rotated.amin(2) + rotated.amax(2))[:, :, None] / 2 @ axes)[:, :, 0]
    size = (JOINT_MARGIN * (rotated.amax(2) - rotated.amin(2)).amax(2)).clamp(0.02)[..., None]
    is_positive = ((visible_count >= 8)[..., None] & (size * image_size / 2 > 12)).float()

    offsets = center[..., None] - make_grid(image_size // DETECTOR_STRIDE, joints.device).flatten(2)
    distances = (offsets**2).sum(2)
    gaussians = (-(distances - distances.amin(2, keepdim=True)) / (2 * (size / 9).clamp(0.04) ** 2)).exp()
    target = (gaussians * is_positive).amax(1)
    ignore = (gaussians * (visible_count >= 2)[..., None] * (1 - is_positive)).amax(1)
    roi_maps, positive_count = outputs["roi_maps"].float().flatten(2), is_positive.sum().clamp(1)
    logits, probabilities = roi_maps[:, 0], roi_maps[:, 0].sigmoid()
    focal = (
        _bce(logits, target, reduction="none") * (probabilities - target) ** 2 * (1 - ignore * (1 - target))
    )
    center_loss = (focal / (1 + (gaussians * is_positive * (size / 0.4) ** 2).amax(1))).sum() / positive_count
    weights = gaussians * is_positive * (gaussians >= target[:, None])
    weights = weights / weights.sum(2, keepdim=True).clamp(1e-6) / positive_count
    offset_loss = ((roi_maps[:, None, 1:3] - 4 * offsets / size[..., None]).abs().sum(2) * weights).sum()
    size_loss = ((roi_maps[:, None, 3] - (size * image_size / 2 / BASE_ROI_SIZE).log()).abs() * weights).sum()
    direction_loss = ((roi_maps[:, None, 4:6] - direction[..., None]).abs().sum(2) * weights).sum()
    return 1.5 * center_loss + 0.7 * offset_loss + 2 * size_loss + 0.7 * direction_loss + 2 * person_loss
