"""From labels as people type them to a schema's classes."""

import difflib
import enum
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from hand_bench.errors import HandBenchError
from hand_bench.io import stored_json
from hand_bench.io.files import StrPath
from hand_bench.schemas import FINGERS, IGNORE, SCHEMAS, Schema, split_label_words

IGNORE_LABEL = "__ignore__"

LabelsLike = Mapping[str, str] | StrPath | None
Words = tuple[str, ...]


class Layer(enum.IntEnum):
    """A person's outline and a palm are drawn around what lies on them, so they stay under it."""

    NONE = 0
    PERSON = 1
    PALM = 2
    FINGER = 3


class LabelAssignment(NamedTuple):
    id: int
    layer: Layer


def read_label_map(labels: LabelsLike) -> dict[str, str]:
    """A mapping from labels to class names, given as such or as a JSON file."""
    if labels is None:
        return {}
    mapping: object = labels
    name = "The label mapping"
    if not isinstance(labels, Mapping):
        name, path = str(labels), Path(labels).expanduser()
        if not path.is_file():
            raise HandBenchError(f"{name} does not exist. Give a JSON file from labels to class names.")
        mapping = stored_json.parse_json(path.read_bytes(), name)
    if not isinstance(mapping, Mapping) or not all(
        isinstance(text, str) for text in (*mapping, *mapping.values())
    ):
        raise HandBenchError(f'{name} must map labels to class names, as in {{"pulgar": "left_thumb"}}.')
    return dict(mapping)


class LabelMatcher:
    """Labels of `schema`, of the `finer` or built-in schemas that merge into it, and of `mapping`."""

    def __init__(self, schema: Schema, mapping: LabelsLike = None, finer: Iterable[Schema] = ()) -> None:
        self.schema = schema
        backgrounds = [i for i, name in enumerate(schema.names) if split_label_words(name) == ("background",)]
        self.background = backgrounds[0] if backgrounds else 0
        """The id of pixels that no shape covers."""
        self._has_background = bool(backgrounds)
        self._exact: dict[str, LabelAssignment] = {}
        self._normalized: dict[Words, LabelAssignment | None] = {}
        self._add_labels(
            {
                IGNORE_LABEL: LabelAssignment(IGNORE, Layer.NONE),
                "background": LabelAssignment(self.background, Layer.NONE),
            }
        )
        for source in (*SCHEMAS.values(), *finer, schema):
            if source.merges_to(schema):
                ids = source.merge_table(schema).tolist()
                self._add_labels(
                    {
                        name: LabelAssignment(ids[i], _get_layer(name, source))
                        for i, name in enumerate(source.names)
                    }
                )
        mapped = {}
        for label, name in read_label_map(mapping).items():
            if (assignment := self.match(name)) is None:
                raise HandBenchError(
                    f"The mapping (--labels) sends {label!r} to {name!r}, which {schema.name!r} lacks. "
                    f"The nearest class is {self._find_nearest_name(name)!r}."
                )
            mapped[label] = assignment
        self._add_labels(mapped)

    def match(self, label: str) -> LabelAssignment | None:
        return self._exact.get(label) or self._normalized.get(split_label_words(label))

    def validate(self, label: str) -> str | None:
        """Why a shape cannot have this label, if it cannot."""
        assignment = self.match(label)
        if assignment is None:
            return (
                f"the label {label!r} is not in schema {self.schema.name!r}; the nearest is "
                f"{self._find_nearest_name(label)!r}. Correct it, or map it with --labels (labels=)."
            )
        if assignment.id == 0 and not self._has_background and split_label_words(label) != ("background",):
            return (
                f"the label {label!r} is class 0 of schema {self.schema.name!r}, which every pixel outside "
                'the shapes takes too. Put "background" first in the schema.'
            )
        return None

    def _add_labels(self, assignments: Mapping[str, LabelAssignment]) -> None:
        """Later calls win. Names that differ only in spelling match only when typed exactly."""
        normalized: dict[Words, LabelAssignment | None] = {}
        for name, assignment in assignments.items():
            normalized[split_label_words(name)] = (
                assignment if normalized.get(split_label_words(name), assignment) == assignment else None
            )
        self._exact |= assignments
        self._normalized |= normalized

    def _find_nearest_name(self, label: str) -> str:
        names = {" ".join(split_label_words(name)): name for name in self.schema.names}
        return names[
            difflib.get_close_matches(" ".join(split_label_words(label))[:200], names, n=1, cutoff=0)[0]
        ]


def _get_layer(name: str, schema: Schema) -> Layer:
    words = set(split_label_words(name))
    if words == {"person"}:
        return Layer.PERSON
    if words & {*FINGERS, "finger", "fingers"}:
        return Layer.FINGER
    if words & {"palm", "hand"} or schema.merges.get("hand", {}).get(name) == "hand":
        return Layer.PALM
    return Layer.NONE
