"""What a run selects by its model: the batch source, the augmentation and the objective."""

from pathlib import Path

import torch

from hand_bench.render import Backgrounds
from zoo.models.base import Objective, SegmentationModel
from zoo.training.objectives import DistillationObjective, make_criterion
from zoo.training.plan import Plan
from zoo.training.sources.augmentation import Augmentation
from zoo.training.sources.base import BatchSource
from zoo.training.sources.rendered import DevicePool, RenderedSource
from zoo.training.sources.stored import StoredSource
from zoo.training.sources.training_data import TrainingData
from zoo.training.trainer import Trainer


class Task:
    """Trains a segmentation network. `fasthand.task.HandTask` trains those that estimate joints."""

    stored_type, rendered_type = StoredSource, RenderedSource

    def __init__(
        self, model: SegmentationModel, data: TrainingData, plan: Plan, teacher: SegmentationModel | None
    ) -> None:
        self.model, self.data, self.plan, self.teacher = model, data, plan, teacher
        self.source = self.make_source()

    def make_trainer(self, stage: str, device: torch.device) -> Trainer:
        recipe = self.plan.recipe
        objective = self.model.objective(make_criterion(recipe, self.model.schema), stage)
        if self.teacher is not None:
            objective = DistillationObjective(objective, self.teacher)
        return Trainer(objective, Augmentation(self.source, recipe, device), recipe, device)

    def make_source(self) -> BatchSource:
        data, recipe, seed = self.data, self.plan.recipe, self.plan.seed
        if data.frames is not None:
            return self.stored_type(recipe, seed, data.schema, data.frames, data.image_sizes)
        backgrounds = None if data.backgrounds is None else Backgrounds(data.backgrounds)
        source = self.rendered_type(recipe, seed, data.schema, backgrounds)
        return source if recipe.reuse == 1 else DevicePool(source)

    def save_extra_weights(self, objective: Objective, run_directory: Path) -> None:
        """Write the trained weights that are not the model's."""
