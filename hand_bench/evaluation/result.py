"""The result file: scores, the counts that they follow from, and what produced them."""

import base64
import dataclasses
import math
import zlib
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, model_validator
from pydantic.dataclasses import dataclass

from hand_bench.evaluation.confusion import ConfusionMatrix, average_defined, divide_counts
from hand_bench.io import stored_json
from hand_bench.io.files import StrPath, write_text
from hand_bench.schemas import SCHEMAS, split_label_words

MAX_COUNTS = 50_000_000

Count = Annotated[int, Field(ge=0, lt=2**53)]
Cost = Annotated[float, Field(ge=0)]
Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, config=_CONFIG)
class ClassScore:
    name: str
    iou: float | None
    accuracy: float | None
    pixels: Count


@dataclass(frozen=True, config=_CONFIG)
class PerImage:
    """What a bootstrap over images needs: each one's hits, true pixels and predicted pixels by class."""

    ids: list[str]
    counts: str
    """Base64 of zlib of an images x 3 x classes array of little-endian uint32, byte plane by byte plane."""

    @classmethod
    def pack(cls, ids: list[str], counts: np.ndarray) -> "PerImage":
        planes = counts.astype("<u4").reshape(-1, 1).view(np.uint8).T
        return cls(ids, base64.b64encode(zlib.compress(planes.tobytes())).decode())

    def unpack(self, classes: int) -> np.ndarray:
        size = len(self.ids) * 3 * classes
        if size > MAX_COUNTS:
            raise ValueError(f"per_image is past the limit of {MAX_COUNTS:,} counts")
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(self.counts), 4 * size + 1)
        except (zlib.error, ValueError) as error:
            raise ValueError(f"per_image.counts is damaged ({error})") from error
        if len(data) != 4 * size:
            raise ValueError("per_image.counts does not hold three counts for each image and class")
        planes = np.frombuffer(data, np.uint8).reshape(4, size)
        return planes.T.copy().view("<u4").reshape(len(self.ids), 3, classes).astype(np.int64)


@dataclass(frozen=True, config=_CONFIG, kw_only=True, repr=False)
class Result:
    """The scores of one model on one split, with the counts that they follow from.

    Scores are fractions, and None where undefined. A result whose scores do not follow from its counts
    cannot be made or loaded. docs/evaluation.md describes every field.

    Example:
        hand_bench.score("predictions", "synth-finger").save("result.json")
        print(hand_bench.Result.load("result.json").miou)
    """

    format: Literal[2] = 2
    dataset: str
    dataset_version: int
    split: str
    schema: str
    samples: Annotated[int, Field(ge=1)]
    partial: bool
    at_points: bool = False
    """Whether the ground truth is labelled points. `miou` is then the point score, and a pixel is a point."""
    digest: Digest
    """The SHA-256 of the ids and the decoded masks."""
    image_digest: Digest | None = None
    """The SHA-256 of the ids and the decoded images. It is None from `score`, which reads no images."""
    corruption: str | None = None
    """The corruption applied to the frames. Both digests are of the frames before it."""
    corruption_version: int | None = None

    miou: float
    hand_miou: float | None
    mean_accuracy: float
    pixel_accuracy: float
    boundary_iou: float | None = None
    """The mean Boundary IoU of the hand classes, if it was computed."""

    model: str | None = None
    weights_sha256: Digest | None = None
    trained_on: list[str] | None = None
    """The datasets in the weights' record."""
    scored_training_frames: bool = False
    model_labelled_truth: bool = False
    leaked_samples: Count = 0
    """The number of scored frames whose group also has frames in another split, or a training frame."""
    params: Count | None = None
    gflops: Cost | None = None
    """10^9 multiply-adds for one pass at 480x640."""
    scored_gflops: Cost | None = None
    """What one scored prediction cost on average, at its real size and with every pass."""
    no_cost_reason: str | None = None
    """Why the GFLOPs are missing, if counting them failed."""
    self_reported_cost: bool = False
    size: tuple[int, int] | None = None
    """The (height, width) that the network saw, if that was the same for every image."""
    refine: bool = False
    precision: str | None = None
    """The arithmetic that the network ran in, such as "float32" or "tf32"."""
    versions: dict[str, str]

    per_class: Annotated[list[ClassScore], Field(min_length=2, max_length=255)]
    hand_ids: list[Count] | None = None
    """The ids of the hand classes. Format 1 has none: there they are all but background and person."""
    confusion: list[list[Count]]
    """Rows are the ground truth, columns the prediction."""
    boundary_counts: tuple[list[Count], list[Count]] | None = None
    """The intersections and the unions of the boundary regions, by hand class."""
    per_image: PerImage
    groups: list[Count] | None = None
    """The frame group of each image in `per_image.ids`. Intervals resample groups."""
    attributes: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    """The skin tone, hand size and view of each image in `per_image.ids`, if the dataset has them."""
    corrupted: list["Result"] = dataclasses.field(default_factory=list)
    """The same model's results under each corruption, from `corrupt="all"`."""

    @property
    def metric(self) -> str:
        """What to call `miou` in a table."""
        return get_metric_name(self.at_points)

    @property
    def present_miou(self) -> float:
        """The mean IoU of the classes in the ground truth. `miou` adds a 0 for each one only predicted."""
        return average_defined(compute_class_ious(self.matrix, present_only=True))

    @property
    def matrix(self) -> ConfusionMatrix:
        return ConfusionMatrix.from_counts(self.confusion)

    @property
    def image_counts(self) -> np.ndarray:
        """Images x (hits, true, predicted) x classes, in the order of `per_image.ids`."""
        return self.per_image.unpack(len(self.per_class))

    @property
    def scored_counts(self) -> np.ndarray:
        """`image_counts` for the classes that the score averages: at points, those that have points."""
        counts = self.image_counts
        return counts[:, :, counts[:, 1].any(0)] if self.at_points else counts

    @model_validator(mode="after")
    def _check_against_counts(self) -> Self:
        names, ids = [score.name for score in self.per_class], self.per_image.ids
        if self.schema in SCHEMAS and names != list(SCHEMAS[self.schema].names):
            raise ValueError(f"its classes are not those of the built-in schema {self.schema!r}")
        hand_ids = _get_format_1_hand_ids(names) if self.hand_ids is None else self.hand_ids
        if self.schema in SCHEMAS and hand_ids != list(SCHEMAS[self.schema].hand_ids):
            raise ValueError(f"its hand_ids are not those of the built-in schema {self.schema!r}")
        if max(hand_ids, default=0) >= len(names):
            raise ValueError(f"hand_ids must be below {len(names)}")
        if {len(self.confusion), *map(len, self.confusion)} != {len(names)}:
            raise ValueError(f"confusion must be {len(names)} by {len(names)}")
        if not len(set(ids)) == len(ids) == self.samples:
            raise ValueError(f"samples is {self.samples}, but per_image does not list that many distinct ids")
        if ids != sorted(ids):
            raise ValueError("its ids are out of order; was it edited?")
        if any(len(values) != self.samples for values in (*self.attributes.values(), self.groups or ids)):
            raise ValueError("attributes and groups must give one value for each image")
        if any(not each.corruption or each.digest != self.digest for each in self.corrupted):
            raise ValueError("corrupted must hold results on corrupted copies of the same frames")
        matrix, counts = self.matrix, self.image_counts
        if not np.array_equal(counts.sum(0), compute_image_totals(matrix.counts)):
            raise ValueError("the per_image counts do not add up to the confusion matrix")
        hits, true, predicted = counts.transpose(1, 0, 2)
        if (hits > np.minimum(true, predicted)).any() or (true.sum(1) != predicted.sum(1)).any():
            raise ValueError("the per_image counts cannot come from a pair of masks")
        expected = compute_scores(matrix, names, hand_ids, self.at_points, self.boundary_counts)
        for stated, computed in zip(self.per_class, expected.pop("per_class"), strict=True):
            for key in ("iou", "accuracy", "pixels"):
                _check_equal(f"the {key} of {stated.name}", getattr(stated, key), getattr(computed, key))
        for key, value in expected.items():
            _check_equal(key, getattr(self, key), value)
        return self

    def __repr__(self) -> str:
        from hand_bench.evaluation.summary import format_one_line

        return f"Result({format_one_line(self)})"

    def _repr_html_(self) -> str:
        from hand_bench.evaluation.summary import format_html

        return format_html(self)

    def to_dict(self) -> dict[str, Any]:
        return _ADAPTER.dump_python(self, mode="json")

    def to_json(self) -> str:
        return stored_json.format_json(self.to_dict()) + "\n"

    def save(self, path: StrPath) -> None:
        """Write the result file at `path`, replacing any file that is there."""
        write_text(path, self.to_json())

    @classmethod
    def from_dict(cls, fields: Any, name: object = "The result") -> "Result":
        """The result in parsed JSON. Messages call it `name`."""
        return _FORMAT.validate(fields, name)

    @classmethod
    def load(cls, path: StrPath) -> "Result":
        """Read the result file at `path`."""
        return _FORMAT.load(path)


_FORMAT = stored_json.Format(Result, "a result", version=2, upgrades={1: dict})  # 2 only adds keys
_ADAPTER = TypeAdapter(Result)


def compute_image_totals(counts: np.ndarray) -> np.ndarray:
    """A confusion matrix as hits, true pixels and predicted pixels by class."""
    return np.array([counts.diagonal(), counts.sum(1), counts.sum(0)])


def get_metric_name(at_points: bool) -> str:
    return "point score" if at_points else "mIoU"


def compute_class_ious(matrix: ConfusionMatrix, present_only: bool) -> np.ndarray:
    """The IoU of each class. `present_only` gives NaN for those that are not in the ground truth."""
    return np.where(matrix.counts.any(1), matrix.iou, np.nan) if present_only else matrix.iou


def compute_scores(
    matrix: ConfusionMatrix,
    names: Sequence[str],
    hand_ids: Sequence[int],
    at_points: bool = False,
    boundary_counts: Any = None,
) -> dict[str, Any]:
    """The fields of a result that follow from its counts."""
    # A class with no labelled point can never be right, so one stray prediction would add a 0 to the mean.
    ious = compute_class_ious(matrix, present_only=at_points)
    by_class = zip(names, ious, matrix.accuracy, matrix.counts.sum(1), strict=True)
    boundary_ious = divide_counts(*np.array([[], []] if boundary_counts is None else boundary_counts))
    return {
        "miou": _nan_to_none(average_defined(ious)),
        "hand_miou": _nan_to_none(average_defined(ious[list(hand_ids)])),
        "mean_accuracy": _nan_to_none(matrix.mean_accuracy),
        "pixel_accuracy": _nan_to_none(matrix.pixel_accuracy),
        "boundary_iou": _nan_to_none(average_defined(boundary_ious)),
        "per_class": [
            ClassScore(name, _nan_to_none(iou), _nan_to_none(accuracy), int(pixels))
            for name, iou, accuracy, pixels in by_class
        ],
    }


def _get_format_1_hand_ids(names: Sequence[str]) -> list[int]:
    not_hands = (("background",), ("person",))
    return [index for index, name in enumerate(names) if split_label_words(name) not in not_hands]


def _nan_to_none(value: float) -> float | None:
    return None if math.isnan(value) else float(value)


def _check_equal(name: str, stated: float | None, computed: float | None) -> None:
    if stated != computed and (stated is None or computed is None or abs(stated - computed) > 1e-9):
        raise ValueError(f"{name} is {stated}, but the counts give {computed}; was it edited?")
