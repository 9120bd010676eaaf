"""The training loop: budget, stages, validation and checkpoints."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from hand_bench.errors import HandBenchError
from hand_bench.runtime.distributed import get_rank, get_world_size, log_on_rank_zero, run_on_rank_zero
from hand_bench.runtime.terminal import format_percent, make_progress_bar, stderr
from zoo.checkpoints.history import update_last_run
from zoo.checkpoints.model_directory import load_model_directory, save
from zoo.registered import RegisteredModel
from zoo.training.devices import describe_hardware, get_default_workers, seed_generators
from zoo.training.monitor import Monitor, Row
from zoo.training.plan import RunOptions
from zoo.training.run_directory import RunDirectory
from zoo.training.sources.base import StepBatches
from zoo.training.task import Task
from zoo.training.trainer import Trainer

_STEPS_PER_ROW = 10
_MIN_STEPS_BEFORE_FROZEN_NORMS = 50
_STEPS_PER_SYNC = {"cpu": 1}
"""By device type, otherwise 10. Reading a loss stalls the CPU, which could be queueing the next step."""


@dataclass
class TrainingProgress:
    step: int = 0
    samples: int = 0
    seconds: float = 0
    stage: str = ""
    hardware: list[str] = field(default_factory=list)
    precisions: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)

    def add_row(self, **values: Any) -> Row:
        self.rows.append({key: vars(self)[key] for key in ("step", "samples", "seconds", "stage")} | values)
        return self.rows[-1]


class Loop:
    """The task's model has its initial weights, and this run is the last of its `record.training`."""

    def __init__(
        self, task: Task, options: RunOptions, directory: RunDirectory, checkpoint: Mapping[str, Any]
    ) -> None:
        self.task, self.plan, self.options, self.directory = task, task.plan, options, directory
        self.model, self.monitor = task.model.to(options.device), Monitor(task.data, directory.path)
        self.progress = TrainingProgress(**checkpoint.get("position", {}))
        self.best: dict[str, Any] | None = checkpoint.get("best")
        """The `weights` and `row` of the best validation, if this run selects by validation."""
        can_validate = task.data.load_validation and not self.plan.recipe.joint_head
        self.validations = max(options.validations, bool(self.best)) if can_validate else 0
        self.trainer = self._make_trainer(self.progress.stage or self._get_stage()[0])
        if checkpoint:
            self.trainer.load_state_dict(checkpoint["learner"])
            step = self.progress.step
            log_on_rank_zero("Already finished." if self.fraction >= 1 else f"Resuming at step {step:,}.")

    @property
    def fraction(self) -> float:
        """The fraction of the budget that is spent."""
        if self.plan.minutes is None:
            return self.progress.step / self.plan.recipe.steps
        return self.progress.seconds / (60 * self.plan.minutes)

    def run(self, is_fine_tuning: bool) -> None:
        """Train until the budget is spent, and leave the model in the run directory."""
        if self.fraction >= 1:
            run_on_rank_zero(self._repair_outputs)
        else:
            if is_fine_tuning and self.plan.recipe.keep_best and self.validations and not self.progress.step:
                self._validate_initial_weights()
            self._train()
        kept, last = self._get_kept_row(), self.progress.rows[-1]
        if kept["step"] < last["step"]:
            weights = f"those of step {kept['step']:,}" if kept["step"] else "the ones that it started from"
            hint = "" if kept["step"] else " More steps or a lower learning rate may help."
            log_on_rank_zero(
                f"The last weights score {format_percent(last['val_miou'])} mIoU, so the model keeps "
                f"{weights}, which score {format_percent(kept['val_miou'])}.{hint}"
            )

    def _train(self) -> None:
        progress, device, workers = self.progress, self.options.device, self.options.workers
        progress.hardware = list(dict.fromkeys([*progress.hardware, describe_hardware(device)]))
        progress.precisions = list(dict.fromkeys([*progress.precisions, self.trainer.precision]))
        workers = get_default_workers(device) if workers is None else workers
        stream = self.task.source.iterate_steps(progress.step, workers, device)
        saved_seconds, losses = progress.seconds, []
        with make_progress_bar(show=get_rank() == 0, counts=False) as bar:
            bar_id = bar.add_task("Training", total=1)
            while self.fraction < 1:
                validation_count = self._count_validations()
                new_losses, learning_rate = self._run_steps(stream)
                losses += new_losses
                description = f"Step {progress.step:,}, loss {losses[-1]:.3f}"
                bar.update(bar_id, completed=self.fraction, description=description)
                should_validate = self._count_validations() > validation_count
                is_overdue = progress.seconds - saved_seconds >= self.options.checkpoint_seconds
                should_save = should_validate or is_overdue or self.fraction >= 1
                if should_save or progress.step % _STEPS_PER_ROW == 0:
                    progress.add_row(learning_rate=learning_rate, loss=sum(losses) / len(losses))
                    losses.clear()
                if should_save:
                    self._save_checkpoint(should_validate)
                    saved_seconds = progress.seconds

    def _count_validations(self) -> int:
        return int(min(self.fraction, 1) * self.validations)

    def _run_steps(self, stream: Iterator[StepBatches]) -> tuple[list[float], float]:
        """Run until the next device synchronization. Return the losses and the last learning rate."""
        progress, start_time, due_count = self.progress, time.perf_counter(), self._count_validations()
        interval, pending = _STEPS_PER_SYNC.get(self.options.device.type, 10), []
        while True:
            loss, learning_rate = self._run_step(next(stream))
            pending.append(loss)
            if self.fraction >= 1 or progress.step % interval == 0 or self._count_validations() > due_count:
                break
        losses = torch.stack(pending).tolist()  # synchronizes, so the clock is read afterwards
        *losses, seconds = self._average_over_processes([*losses, time.perf_counter() - start_time])
        progress.seconds += seconds
        for step, value in enumerate(losses, progress.step - len(losses) + 1):
            if not math.isfinite(value):
                hint = ", or with --set precision=float32" * (self.trainer.precision == "bfloat16")
                raise HandBenchError(
                    f"The loss became {value} at step {step:,}. Start again with a lower learning rate, "
                    f"such as --set learning_rate={self.plan.recipe.learning_rate / 4:g}{hint}."
                )
        return losses, learning_rate

    def _run_step(self, batches: StepBatches) -> tuple[Tensor, float]:
        progress, recipe = self.progress, self.plan.recipe
        stage, stage_fraction = self._get_stage()
        if stage != progress.stage:
            self.trainer = self._make_trainer(stage)
        has_statistics = progress.step >= _MIN_STEPS_BEFORE_FROZEN_NORMS or recipe.frozen_norm == 1
        if has_statistics and self.fraction >= 1 - recipe.frozen_norm:
            self.trainer.freeze_norms()
        seed_generators(hash((self.plan.seed, progress.step, get_rank())), self.options.device)
        learning_rate = recipe.learning_rate_at(stage_fraction)
        try:
            loss = self.trainer.run_step(batches, learning_rate)
        except Exception as error:
            if isinstance(error, HandBenchError) or not isinstance(self.model, RegisteredModel):
                raise
            cause = f"{type(error).__name__}: {str(error).strip().partition('\n')[0]}"
            raise HandBenchError(
                f"{self.model.architecture} cannot be trained in {self.trainer.precision} with optimiser="
                f"{recipe.optimiser}: step {progress.step + 1:,} raised {cause}"
            ) from error
        progress.step += 1
        progress.samples += self.task.source.samples_per_step
        return loss, learning_rate

    def _average_over_processes(self, values: list[float]) -> list[float]:
        """Every process must make the same decisions, so all use the same losses and the same clock."""
        if get_world_size() == 1:
            return values
        mean = torch.tensor(values, device=self.options.device) / get_world_size()
        dist.all_reduce(mean)
        return mean.tolist()

    def _get_stage(self) -> tuple[str, float]:
        """Return the current stage, and the fraction of it that is done."""
        mask_fraction = self.plan.recipe.mask_stage
        if not mask_fraction or "mask" not in self.model.stages:
            return "all", self.fraction
        if self.fraction < mask_fraction:
            return "mask", self.fraction / mask_fraction
        return "parsing", (self.fraction - mask_fraction) / (1 - mask_fraction)

    def _make_trainer(self, stage: str) -> Trainer:
        seed_generators(self.plan.seed, self.options.device)  # for the auxiliary heads
        self.progress.stage = stage
        return self.task.make_trainer(stage, self.options.device)

    def _copy_weights(self) -> dict[str, Tensor]:
        return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    def _validate_initial_weights(self) -> None:
        row = self.progress.add_row(stage="", **self.monitor.validate(self.model))
        log_on_rank_zero(f"Start: {self.monitor.format_score(row)}")
        if self.monitor.can_select_weights(row):
            self.best = {"weights": self._copy_weights(), "row": row}

    def _save_checkpoint(self, should_validate: bool) -> None:
        progress, row = self.progress, self.progress.rows[-1]
        self.trainer.broadcast_buffers()
        if should_validate:
            row |= self.monitor.validate(self.model)
            if self.best and row["val_miou"] >= self.best["row"]["val_miou"]:
                self.best = {"weights": self._copy_weights(), "row": row}

        def write_files() -> None:
            state = {"position": dataclasses.asdict(progress), "learner": self.trainer.state_dict()}
            self.directory.save_checkpoint(state | {"best": self.best})
            self._save_model()
            self.monitor.write_files(progress.rows, curves=should_validate or self.fraction >= 1)

        run_on_rank_zero(write_files)
        if should_validate or not stderr.is_terminal:
            remaining = timedelta(seconds=round(progress.seconds * max(1 / self.fraction - 1, 0)))
            score = f", {self.monitor.format_score(row)}" if should_validate else ""
            log_on_rank_zero(f"Step {progress.step:,}: loss {row['loss']:.3f}{score}, {remaining} left")

    def _get_kept_row(self) -> Row:
        """Return the row of the weights that the run directory should hold."""
        return self.best["row"] if self.best else self.progress.rows[-1]

    def _repair_outputs(self) -> None:
        """A run can stop between its last checkpoint and its other files."""
        self.monitor.write_files(self.progress.rows, curves=False)
        with contextlib.suppress(HandBenchError):
            runs = load_model_directory(self.directory.path).current_record().training
            if runs and runs[-1].samples == self._get_kept_row()["samples"]:
                return
        self._save_model()

    def _save_model(self) -> None:
        model, row = self.model, self._get_kept_row()
        assert model.record
        record = update_last_run(
            model.record,
            samples=row["samples"],
            minutes=round(row["seconds"] / 60, 2),
            hardware=" and ".join(self.progress.hardware),
            precision=" and ".join(self.progress.precisions) or None,
        )
        model.record = record.replace(scores=self.monitor.get_record_scores(row))
        if self.best:
            current_weights = self._copy_weights()
            model.load_state_dict(self.best["weights"])
        self.task.save_extra_weights(self.trainer.objective, self.directory.path)
        save(model, self.directory.path, overwrite=True)
        if self.best:
            model.load_state_dict(current_weights)
