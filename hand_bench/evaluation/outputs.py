"""The files that `evaluate` writes beside its result: predicted masks and a sheet of the worst frames."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from hand_bench.data.sample_ids import get_relative_path
from hand_bench.data.splits import SplitInfo
from hand_bench.errors import HandBenchError
from hand_bench.evaluation.confusion import ConfusionMatrix, average_defined
from hand_bench.evaluation.ground_truth import GroundTruth
from hand_bench.evaluation.result import compute_class_ious, get_metric_name
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay, draw_points
from hand_bench.io.files import (
    StrPath,
    check_can_overwrite,
    list_files,
    lock_directory,
    lock_output_file,
    write_atomically,
    write_directory_atomically,
)
from hand_bench.io.masks import resize_mask
from hand_bench.io.output_check import check_outputs
from hand_bench.runtime.terminal import format_percent
from hand_bench.schemas import IGNORE

FRAMES_SHOWN = 8
_TILE_SIDE = 320
_MAX_DRAWN_POINTS = 100
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")
_WRONG, _WRONG_BODY, _RIGHT = (255, 40, 40), (90, 150, 255), (60, 220, 90)


@dataclass(frozen=True)
class ScoredFrame:
    """What `on_frame` is given. Both masks are uint8 arrays of ids in the ground truth's schema."""

    id: str
    image: Image.Image
    truth: np.ndarray
    prediction: np.ndarray


@dataclass(frozen=True, order=True)
class DrawnFrame:
    score: float
    id: str
    tiles: tuple[Image.Image, ...]


class WorstFrames:
    """Keeps thumbnails of the worst frames so far."""

    def __init__(self, info: SplitInfo) -> None:
        self.info = info
        self.frames: list[DrawnFrame] = []

    def add_if_worst(self, frame: ScoredFrame, counts: np.ndarray) -> None:
        """Draw the frame if it is among the worst, judged by its own confusion matrix `counts`."""
        score = average_defined(compute_class_ious(ConfusionMatrix.from_counts(counts), self.info.at_points))
        if np.isnan(score):  # every pixel is ignored
            return
        if len(self.frames) < FRAMES_SHOWN or DrawnFrame(score, frame.id, ()) < self.frames[-1]:
            self.merge([DrawnFrame(score, frame.id, self._draw_tiles(frame))])

    def merge(self, frames: Iterable[DrawnFrame]) -> None:
        self.frames = sorted([*self.frames, *frames])[:FRAMES_SHOWN]

    def save(self, path: Path) -> None:
        at_points = self.info.at_points
        error = "error: red is wrong" if at_points else "error: red on hands, blue elsewhere"
        captioned: list[tuple[str, Image.Image]] = []
        for frame in self.frames:
            predicted = f"prediction: {get_metric_name(at_points)} {format_percent(frame.score)}"
            captioned += zip((frame.id, "ground truth", predicted, error), frame.tiles, strict=True)
        with write_atomically(path) as temporary:
            sheet = draw_contact_sheet(captioned, columns=4, side=_TILE_SIDE + 2)
            append_legend(sheet, self.info.schema).save(temporary, quality=92)

    def _draw_tiles(self, frame: ScoredFrame) -> tuple[Image.Image, ...]:
        image, truth, prediction = frame.image, frame.truth, frame.prediction
        schema, scale = self.info.schema, _TILE_SIDE / max(image.size)
        width, height = (max(1, round(length * scale)) for length in image.size)
        small = image.resize((width, height), reducing_gap=3)
        dimmed = ImageOps.grayscale(small).point(lambda grey: grey // 2).convert("RGB")
        predicted = resize_mask(prediction, (height, width))
        if self.info.at_points and np.count_nonzero(truth != IGNORE) <= _MAX_DRAWN_POINTS:
            rows, columns = np.nonzero(truth != IGNORE)
            points = (np.stack([columns, rows], 1) + 0.5) * scale
            labels, predicted_labels = truth[rows, columns], prediction[rows, columns]
            truth_tile = draw_points(small, points, schema.palette[labels])
            error = draw_points(
                dimmed, points, np.where((labels == predicted_labels)[:, None], _RIGHT, _WRONG)
            )
        else:
            true = resize_mask(truth, (height, width))
            truth_tile, pixels = draw_overlay(small, true, schema), np.array(dimmed)
            wrong = (true != predicted) & (true != IGNORE)
            pixels[wrong] = _WRONG_BODY
            pixels[wrong & (np.isin(true, schema.hand_ids) | np.isin(predicted, schema.hand_ids))] = _WRONG
            error = Image.fromarray(pixels)
        return small, truth_tile, draw_overlay(small, predicted, schema), error


@dataclass
class Outputs:
    """Where the scored frames go: the `directory` of masks, the `sheet` of worst frames, and a callback."""

    directory: StrPath | None = None
    sheet: StrPath | None = None
    on_frame: Callable[[ScoredFrame], object] | None = None
    overwrite: bool = False

    def lock(self, locks: ExitStack, ground_truth: GroundTruth) -> None:
        """Raise before any work if an output cannot be written, and hold each one's lock in `locks`."""
        directory, sheet = (
            Path(path).expanduser() if path else None for path in (self.directory, self.sheet)
        )
        if sheet and sheet.suffix.lower() not in _SUFFIXES:
            raise HandBenchError(f"--worst must end in .png or .jpg, got {sheet}.")
        if sheet and directory and sheet.resolve().is_relative_to(directory.resolve()):
            raise HandBenchError(f"--worst {sheet} would be among the predictions. Choose another path.")
        locks.enter_context(lock_output_file(sheet, self.overwrite, ground_truth.sources))
        if directory is None:
            return
        check_outputs([directory], ground_truth.sources)
        expected = {directory / get_relative_path(sample_id, ".png") for sample_id in ground_truth.ids}
        locks.enter_context(lock_directory(directory))
        for path in list_files(directory, (".png",), recursive=any("/" in each for each in ground_truth.ids)):
            if path not in expected:  # `score` would reject the directory
                raise HandBenchError(f"{directory} holds other images, such as {path.name}. Use a new one.")
            check_can_overwrite(path, self.overwrite)

    def write(self, pngs: Mapping[str, bytes], worst: WorstFrames) -> None:
        if self.directory:
            with write_directory_atomically(
                Path(self.directory).expanduser(), overwrite=self.overwrite
            ) as root:
                for sample_id, png in pngs.items():
                    path = root / get_relative_path(sample_id, ".png")
                    path.parent.mkdir(parents=True, exist_ok=True)
                    with path.open("xb") as file:  # fails if two ids name one file
                        file.write(png)
        if self.sheet:
            worst.save(Path(self.sheet).expanduser())
