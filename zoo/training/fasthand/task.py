"""Training fasthand's two networks, or the joint head of `dinov2-s`, in the common loop."""

import copy
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from hand_bench.errors import HandBenchError
from hand_bench.io.files import write_bytes
from zoo.models.base import Objective, SegmentationModel
from zoo.models.joint_head import JointHead
from zoo.training.fasthand.augment import HandAugmentation, HandTargets
from zoo.training.fasthand.losses import compute_crop_loss, compute_detector_loss
from zoo.training.fasthand.samples import RenderedHandSource, StoredHandSource
from zoo.training.run_directory import JOINT_HEAD_FILE
from zoo.training.sources.base import BatchSource
from zoo.training.sources.targets import SCENES
from zoo.training.task import Task
from zoo.training.trainer import Trainer

_OFFSET_HEAD_RATE = 0.2


class FastHandObjective(Objective):
    """Scenes train the detector, and crops the estimator.

    On masks alone, the detector trains only its person head, and a frozen copy of the initial estimator
    supplies the joint targets. Training on such data therefore does not erase the ROIs or the joints.
    """

    def __init__(self, model: SegmentationModel, has_joints: bool) -> None:
        super().__init__(model, compute_crop_loss)  # type: ignore[arg-type]
        self._references = (
            () if has_joints else (copy.deepcopy(self.model.estimator).eval(),)
        )  # not a submodule
        if not has_joints:
            self.model.detector.requires_grad_(False).person_head.requires_grad_(True)

    def forward(self, images: Tensor, targets: HandTargets, kind: int) -> Tensor:  # type: ignore[override]
        if kind == SCENES:
            detector = self.model.detector.eval() if self._references else self.model.detector
            return compute_detector_loss(detector(images), targets)
        for reference in self._references:
            with torch.no_grad():
                outputs = reference(images)
            targets = targets | {key: outputs[key] for key in ("joints", "visibility")}
        return compute_crop_loss(self.model.estimator.compute_raw_outputs(images), targets)


class JointHeadObjective(Objective):
    def __init__(self, model: SegmentationModel) -> None:
        super().__init__(model.requires_grad_(False), compute_crop_loss)  # type: ignore[arg-type]
        self.head = JointHead()

    def forward(self, images: Tensor, targets: HandTargets, kind: int) -> Tensor:  # type: ignore[override]
        crops = self.model.normalise(images / 255)
        return compute_crop_loss(self.head.compute_raw_outputs(self.model.backbone(crops), crops), targets)


class HandTask(Task):
    stored_type, rendered_type = StoredHandSource, RenderedHandSource

    def make_source(self) -> BatchSource:
        is_stored, record = self.data.frames is not None, self.model.record
        has_parent = bool(record and record.training[-1].parent_sha256)
        if self.plan.recipe.joint_head and (
            is_stored or not has_parent or self.plan.architecture != "dinov2-s"
        ):
            raise HandBenchError("joint_head=true trains dinov2-s with --init, on synth-finger.")
        if is_stored and not has_parent:
            raise HandBenchError(
                "fasthand cannot learn joints from masks. Pass --init with a run on synth-finger."
            )
        return super().make_source()

    def make_trainer(self, stage: str, device: torch.device) -> Trainer:
        recipe, has_joints = self.plan.recipe, self.data.frames is None
        objective = (
            JointHeadObjective(self.model) if recipe.joint_head else FastHandObjective(self.model, has_joints)
        )
        rates: dict[nn.Parameter, float] = {
            parameter: _OFFSET_HEAD_RATE if "offset_head" in name else recipe.backbone_rate
            for name, parameter in objective.named_parameters()
            if "offset_head" in name or ".backbone." in name
        }
        return Trainer(objective, HandAugmentation(self.source, recipe, device), recipe, device, rates)

    def save_extra_weights(self, objective: Objective, run_directory: Path) -> None:
        if isinstance(objective, JointHeadObjective):
            state = {name: tensor.cpu().contiguous() for name, tensor in objective.head.state_dict().items()}
            write_bytes(run_directory / JOINT_HEAD_FILE, safetensors.torch.save(state))
