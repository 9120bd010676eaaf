"""Validation, and the files that show a run's progress: metrics, curves and overlays."""

import csv
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from PIL import Image

from hand_bench.evaluation.evaluate import ScoredFrame, evaluate
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay
from hand_bench.io.files import write_atomically
from hand_bench.runtime.distributed import get_rank, log_on_rank_zero, run_on_rank_zero
from hand_bench.runtime.terminal import format_percent
from zoo.models.base import SegmentationModel
from zoo.training.run_directory import CURVES_FILE, METRICS_FILE, SAMPLES_FILE
from zoo.training.sources.training_data import TrainingData

COLUMNS = ["step", "samples", "seconds", "stage", "learning_rate", "loss", "val_miou", "val_hand_miou"]
MIN_FRAMES_TO_SELECT = 20
_OVERLAY_COUNT = 16

Row = dict[str, Any]
"""The values of one line of the metrics file."""


class Monitor:
    def __init__(self, data: TrainingData, run_directory: Path) -> None:
        self._data, self._directory = data, run_directory
        self._overlays: list[tuple[str, Image.Image]] = []

    def validate(self, model: SegmentationModel) -> Row:
        """Score a single pass, and keep the first frames' overlays for `write_files`."""
        load_frames, self._overlays = self._data.load_validation, []
        assert load_frames

        def add_overlays(frame: ScoredFrame) -> None:
            if len(self._overlays) < _OVERLAY_COUNT:
                for title, mask in (("truth", frame.truth), ("predicted", frame.prediction)):
                    overlay = draw_overlay(frame.image, mask, model.schema)
                    overlay.thumbnail((640, 640))
                    self._overlays.append((f"{frame.id}: {title}", overlay))

        frame_count = run_on_rank_zero(lambda: len(load_frames()))  # this may render or index the split
        result = evaluate(
            model,
            load_frames(),
            count_cost=False,
            boundary=False,
            distributed=True,
            allow_training_frames=True,
            allow_model_labelled=True,
            on_frame=add_overlays if get_rank() == 0 else None,
        )
        scores = {"val_miou": result.miou, "val_hand_miou": result.hand_miou}
        return scores | {"frame_count": frame_count, "model_labelled": result.model_labelled_truth}

    def can_select_weights(self, row: Row) -> bool:
        """Return whether scores like `row`'s may select the weights to keep, and log the reason if not."""
        if row["model_labelled"]:
            reason = "Model-labelled ground truth favours the model that drafted it"
        elif row["frame_count"] < MIN_FRAMES_TO_SELECT:
            reason = f"Fewer than {MIN_FRAMES_TO_SELECT} validation frames cannot select weights"
        else:
            return True
        log_on_rank_zero(f"{reason}, so the run keeps its last weights.")
        return False

    def format_score(self, row: Row) -> str:
        split = "validation" if self._data.validation_split == "val" else "training"
        frames = f"{row['frame_count']:,} frame{'s' * (row['frame_count'] != 1)}"
        return f"{split} mIoU {format_percent(row['val_miou'])} on {frames}{self._format_caveats(row)}"

    def get_record_scores(self, row: Row) -> dict[str, float]:
        name = f"{self._data.name} {self._data.validation_split}{self._format_caveats(row)}"
        return {} if math.isnan(row.get("val_miou", math.nan)) else {name: row["val_miou"]}

    def _format_caveats(self, row: Row) -> str:
        caveats = " (model-labelled truth)" * row.get("model_labelled", False)
        return caveats + " (splits share scenes)" * bool(self._data.shared_scene_count)

    def write_files(self, rows: Sequence[Row], *, curves: bool) -> None:
        with self._write_unless_locked(METRICS_FILE) as path, path.open("w", newline="") as file:
            writer = csv.DictWriter(file, COLUMNS, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            for row in rows:
                writer.writerow({key: f"{x:.6g}" if isinstance(x, float) else x for key, x in row.items()})
        if curves and self._overlays:
            with self._write_unless_locked(SAMPLES_FILE) as path:
                sheet = draw_contact_sheet(self._overlays, columns=4)
                append_legend(sheet, self._data.schema).save(path, quality=90)
        if curves:
            with self._write_unless_locked(CURVES_FILE) as path:
                _plot_curves(rows, f"Validation (%){self._format_caveats(rows[-1])}", path)

    @contextmanager
    def _write_unless_locked(self, name: str) -> Iterator[Path]:
        """On Windows, a file that is open in Excel or a viewer cannot be replaced."""
        try:
            with write_atomically(self._directory / name) as temporary:
                yield temporary
        except PermissionError:
            log_on_rank_zero(f"{self._directory / name} is locked by another program, so it is not updated.")


def _plot_curves(rows: Sequence[Row], score_title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    def get_series(column: str, factor: int) -> tuple[list[int], list[float]]:
        known = [row for row in rows if row.get(column) is not None]
        return [row["step"] for row in known], [factor * row[column] for row in known]

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    loss_axes, score_axes = figure.subplots(1, 2, sharex=True)
    loss_axes.plot(*get_series("loss", 1), ".-", markersize=3)
    loss_axes.set(title="Training loss", xlabel="step")
    for column, label in (("val_miou", "mIoU"), ("val_hand_miou", "hand mIoU")):
        score_axes.plot(*get_series(column, 100), "o-", label=label)
    score_axes.set(title=score_title, xlabel="step")
    score_axes.legend()
    figure.savefig(path, dpi=110)
