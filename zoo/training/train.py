"""`zoo.train`: from a model's name and a dataset to a run directory."""

import dataclasses
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Unpack

import datasets
from torch import nn

from hand_bench.backends.torch_model import unwrap_module
from hand_bench.data.groups import TrainingFrameIndex
from hand_bench.data.registry import DatasetKeywords, DatasetOptions
from hand_bench.data.splits import get_source_paths, iterate_samples
from hand_bench.errors import HandBenchError
from hand_bench.io.files import StrPath, compute_sha256, lock_directory
from hand_bench.io.output_check import check_outputs
from hand_bench.runtime.distributed import (
    join_process_group,
    log_on_rank_zero,
    run_on_rank_zero,
    select_device,
)
from hand_bench.schemas import SCHEMAS
from zoo.checkpoints.history import append_run_to_record
from zoo.checkpoints.model_directory import load_model_directory
from zoo.factory import load_trained_model
from zoo.models.base import SegmentationModel
from zoo.record import Training
from zoo.registered import RegisteredModel
from zoo.registry import build_model, get_architecture
from zoo.training.devices import describe_hardware, fork_generators, seed_generators, select_precision
from zoo.training.fasthand.task import HandTask
from zoo.training.loop import Loop
from zoo.training.objectives import check_can_teach
from zoo.training.plan import Plan, RunOptions, format_command, make_plan, restore_stored_fields
from zoo.training.recipes import Recipe
from zoo.training.run_directory import RUN_FILES, RunDirectory, Settings, find_differences
from zoo.training.sources.base import exit_if_importing_main
from zoo.training.sources.training_data import TrainingData, open_dataset
from zoo.training.task import Task
from zoo.training.transfer import initialize_from_parent


def train(
    architecture: str,
    dataset: str | datasets.Dataset,
    out: StrPath,
    *,
    steps: int | None = None,
    minutes: float | None = None,
    recipe: str | Recipe | None = None,
    settings: Mapping[str, Any] | None = None,
    init: StrPath | None = None,
    teacher: StrPath | None = None,
    backbone_file: StrPath | None = None,
    seed: int = 0,
    split: str = "train",
    backgrounds: StrPath | None = None,
    device: str | None = None,
    workers: int | None = None,
    validations: int = 5,
    checkpoint_seconds: float = 60,
    overwrite: bool = False,
    **dataset_options: Unpack[DatasetKeywords],
) -> SegmentationModel:
    """Train or fine-tune a model, or resume the same run, and return the model in eval mode on the CPU.

    Args:
        architecture: A name from `zoo.list_models()`, or one that you gave to `zoo.register`.
        dataset: A dataset's name, or one split with `id`, `image` and `mask` columns.
        out: The run directory. It holds the model, a checkpoint and the metrics.
        steps, minutes: The budget, of which at most one is given. By default, the recipe's steps.
        recipe: A name in `zoo.training.recipes.RECIPES`, or a `Recipe`. By default, the one that suits
            the architecture, `init` and `teacher`.
        settings: Changes to the recipe's fields and the architecture's options, by name.
        init: The trained model to start from: a name, a run directory or `hf://user/repo`. With 20 or
            more validation frames, the run keeps the weights that score best, even the initial ones.
        teacher: A trained model, named as for `init`, whose features the new one learns to predict.
        backbone_file: A copy of the backbone's pretrained weights, in place of the Hub's.
        seed: Determines the initial weights, the order of the data and the augmentation.
        split: The split to train on. `test` is rejected.
        backgrounds: A directory of images to put behind rendered people.
        device: Such as `cpu` or `cuda:1`. By default, a CUDA GPU if there is one.
        workers: The number of processes that prepare batches. By default, it follows the number of cores.
            Unless it is 0, a script needs `if __name__ == "__main__":` around this call.
        validations: How many times to validate. With 0, no frames are held out.
        checkpoint_seconds: The training time between checkpoints.
        overwrite: Replace a different run in `out`, at the first checkpoint. The same run always resumes.
        **dataset_options: As for `hand_bench.load`, such as `root` and `schema`.

    Example:
        model = zoo.train("fingerseg", "synth-finger", "runs/first", minutes=10)
        tuned = zoo.train("fingerseg", "folder", "runs/tuned", root="frames", init="runs/first")
    """
    exit_if_importing_main()
    _check_names(architecture, init=init, teacher=teacher)
    run_options = RunOptions(select_device(device), workers, validations, checkpoint_seconds)
    directory, options, settings = RunDirectory(out), DatasetOptions(**dataset_options), dict(settings or {})
    inputs = {"backgrounds": backgrounds, "init": init, "teacher": teacher, "backbone_file": backbone_file}
    sources = [*inputs.values(), *get_source_paths(dataset, options)]
    check_outputs([directory.path / name for name in RUN_FILES], sources)
    parent, teacher_model = (None if name is None else load_trained_model(name) for name in (init, teacher))
    parent_record, teacher_record = (x.current_record() if x else None for x in (parent, teacher_model))
    budget: dict[str, Any] = {"steps": steps, "minutes": minutes, "seed": seed}
    changes = settings if validations else {"hold_out": 0} | settings
    new_plan, recipe_name = make_plan(
        architecture, recipe, changes, **budget, parent=parent_record, has_teacher=teacher is not None
    )
    precision = select_precision(new_plan.recipe.precision, run_options.device)
    entry = get_architecture(architecture)
    has_backbone = bool(new_plan.recipe.imagenet and entry.pretraining and not (entry.registered or parent))
    if backbone_file is not None and not has_backbone:
        raise HandBenchError("A backbone file applies only to a run that starts from a pretrained backbone.")
    identity = {
        "init": parent_record.sha256 if parent_record else backbone_file and compute_sha256(backbone_file),
        "teacher": teacher_record and teacher_record.sha256,
    }

    with join_process_group(run_options.device), fork_generators(run_options.device), ExitStack() as lock:
        run_on_rank_zero(lambda: lock.enter_context(lock_directory(directory.path)))
        frames = open_dataset(dataset, split, options, backgrounds)
        seed_generators(seed, run_options.device)
        model = build_model(architecture, frames.schema, **new_plan.options)
        if isinstance(model, RegisteredModel):  # its author can edit it and keep its name
            identity["network"] = model.design_digest()

        stored = directory.read_settings()
        plan = restore_stored_fields(new_plan, stored.get("recipe", {}), settings)
        resumed_digest = stored.get("data", {}).get("digest")
        data = frames.split(plan.recipe.hold_out, resumed_digest, directory.read_trained_frames())
        if stored and overwrite and find_differences(stored, _describe_run(plan, data) | identity):
            plan, data = new_plan, frames.split(new_plan.recipe.hold_out)
        _log_data_warnings(data, plan.recipe, settings.get("flip"), validations)
        for earlier, name in ((parent, init), (teacher_model, teacher)):
            if earlier is not None:
                data = _relabel_seen_validation(data, earlier, name)

        # A schema or labels that were given as objects are named as JSON files.
        arguments = {"dataset": data.name, "split": split != "train" and split, **vars(options), **inputs}
        schema_name = data.schema.name + ".json" * (data.schema.name not in SCHEMAS)
        arguments["schema"] = options.schema and schema_name
        arguments["labels"] = "labels.json" if isinstance(options.labels, Mapping) else options.labels
        run = Training(
            command=format_command(plan, **arguments, recipe=recipe_name, **budget, out=out),
            dataset=data.name,
            samples=0,
            minutes=0,
            hardware=describe_hardware(run_options.device),
            render_version=plan.recipe.render_version if data.frames is None else None,
        )
        name = directory.path.resolve().name
        record = append_run_to_record(
            model, name, run, parent=parent_record, backbone=has_backbone, teacher=teacher_record
        )
        model.trained_frames = data.trained_frames
        if parent is not None:
            initialize_from_parent(model, parent, plan.recipe, init)
        if teacher_model is not None:
            check_can_teach(teacher_model, model)
            model.trained_frames |= teacher_model.trained_frames
        crop_side = plan.recipe.zoom if plan.recipe.zoom_batch_size and data.schema.hand_ids else None
        model.record = record.replace(resolution=plan.recipe.resolution, zoom=crop_side)

        has_joints = plan.architecture == "fasthand" or plan.recipe.joint_head
        task = (HandTask if has_joints else Task)(model, data, plan, teacher_model)
        notes = {"precision": precision, "shared_scene_count": data.shared_scene_count}
        checkpoint = directory.open_run(_describe_run(plan, data) | identity, notes, overwrite)
        if has_backbone and not checkpoint:
            model.load_pretrained_backbone(None if backbone_file is None else Path(backbone_file))
        Loop(task, run_options, directory, checkpoint).run(is_fine_tuning=parent is not None)
        return load_model_directory(directory.path)


def _check_names(architecture: object, **trained: object) -> None:
    """A run is rebuilt from names when it resumes or is loaded, so it cannot start from objects."""
    architecture = unwrap_module(architecture) if isinstance(architecture, nn.Module) else architecture
    if isinstance(architecture, SegmentationModel):
        name = architecture.architecture
        raise HandBenchError(
            f"zoo.train takes an architecture's name. To train from scratch, call zoo.train({name!r}, "
            f"dataset, out). To continue from this model's weights, call zoo.save(model, 'start'), then "
            f"zoo.train({name!r}, dataset, out, init='start')."
        )
    if not isinstance(architecture, str):
        raise HandBenchError(
            f"zoo.train takes an architecture's name, not a {type(architecture).__name__}. Decorate a "
            'function `build(classes)` with @zoo.register("mynet"), and pass "mynet".'
        )
    for argument, value in trained.items():
        if isinstance(value, nn.Module):
            raise HandBenchError(f"{argument} takes a name or a path. Call zoo.save(model, 'start') first.")
        if str(value).lower().endswith(".onnx"):
            raise HandBenchError(f"--{argument} cannot be an exported file. Give its model's name or run.")


def _describe_run(plan: Plan, data: TrainingData) -> Settings:
    pairs = data.schema.mirror_pairs if plan.recipe.flip and data.frames is not None else None
    schema = {"name": data.schema.name, "classes": data.schema.names, "mirror_pairs": pairs}
    return dataclasses.asdict(plan) | {"schema": schema, "data": data.identity}


def _log_data_warnings(data: TrainingData, recipe: Recipe, requested_flip: object, validations: int) -> None:
    schema = data.schema
    if recipe.flip and data.frames is not None and schema.name not in SCHEMAS:
        reason = (
            f'schema {schema.name!r} does not say which classes swap in a mirror. Add "mirror_pairs" to it: '
            "the pairs of classes that swap, or [] if none do."
        )
        if schema.can_mirror:
            pairs = ", ".join(f"{first} and {second}" for first, second in schema.swapped_names)
            log_on_rank_zero(f"Mirrored frames swap {pairs or 'no classes'}.")
        elif requested_flip:
            raise HandBenchError(f"Frames cannot be mirrored, since {reason}")
        else:
            log_on_rank_zero(f"No frames are mirrored, since {reason}")
    if recipe.zoom_batch_size and not schema.hand_ids:
        log_on_rank_zero(f'Schema {schema.name!r} has no "hand_classes", so the run trains on no hand crops.')
    if data.shared_scene_count:
        log_on_rank_zero(
            f"{data.shared_scene_count:,} training frames show a scene that is also in another of your "
            "splits, so scores on that split are too high."
        )
    if validations and data.load_validation is None:
        log_on_rank_zero("This recipe holds out no frames. To validate, pass --set hold_out=0.1.")
    elif validations and data.validation_split == "train":
        log_on_rank_zero(
            "No frames with hands can be held out, as when all are from one video. The scores below are of "
            "training frames, so they do not show how the model does on new ones."
        )


def _relabel_seen_validation(data: TrainingData, earlier: SegmentationModel, name: object) -> TrainingData:
    """Validation frames count as training frames if the run's parent or teacher trained on them."""
    has_stored_validation = data.frames is not None and data.validation_split == "val"
    if not (has_stored_validation and data.load_validation and earlier.trained_frames):
        return data
    index, frames = TrainingFrameIndex(earlier.trained_frames), data.load_validation()
    seen_count = sum(index.contains(sample, sample.image()) for sample in iterate_samples(frames))
    if not seen_count:
        return data
    log_on_rank_zero(
        f"{name} was trained on {seen_count:,} of the {len(frames):,} validation frames, so the scores below "
        "are too high. To keep the last weights whatever they score, pass --set keep_best=false."
    )
    return dataclasses.replace(data, validation_split="train")
