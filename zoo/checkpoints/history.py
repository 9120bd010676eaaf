"""The record of weights that are about to be trained: what they start from, and the run that follows."""

import dataclasses
from typing import Any

from hand_bench.runtime.distributed import log_on_rank_zero
from zoo.models.base import SegmentationModel
from zoo.record import Record, Teacher, Training
from zoo.registered import RegisteredModel
from zoo.registry import get_architecture


def append_run_to_record(
    model: SegmentationModel,
    name: str,
    run: Training,
    *,
    parent: Record | None,
    backbone: bool,
    teacher: Record | None = None,
) -> Record:
    """The record, named `name`, of a freshly built `model` that is about to begin `run`.

    `parent` and `teacher` are the records of the weights that the run starts from and learns from.
    `backbone` is whether it calls `load_pretrained_backbone`.
    """
    architecture = get_architecture(model.architecture)
    pretraining = architecture.pretraining if backbone or architecture.registered else None
    undeclared = pretraining is None and isinstance(model, RegisteredModel) and model.builder_loads_weights()
    if undeclared:
        log_on_rank_zero(
            f"{model.architecture} is built with weights that are not random, so its record cannot say what "
            "it was trained on. Name their dataset, as in @zoo.register(..., pretraining='imagenet')."
        )
    if teacher:
        run = dataclasses.replace(
            run, teacher=Teacher(name=teacher.name, sha256=teacher.sha256, trained_on=teacher.trained_on)
        )
    if parent is None:
        return model.make_blank_record(name).replace(
            pretraining=pretraining, unknown_start=undeclared, training=[run]
        )
    return model.make_blank_record(name).replace(
        pretraining=parent.pretraining or pretraining,
        unknown_start=undeclared or parent.unknown_start or not parent.training,
        training=[*parent.training, dataclasses.replace(run, parent_sha256=parent.sha256 or None)],
    )


def update_last_run(record: Record, **changes: Any) -> Record:
    """The record, with changes to the fields of its last run."""
    *earlier_runs, run = record.training
    return record.replace(training=[*earlier_runs, dataclasses.replace(run, **changes)])
