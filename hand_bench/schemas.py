"""Label schemas. One table of parts gives every schema, merge, left/right swap and colour."""

import colorsys
import functools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hand_bench.errors import HandBenchError, format_truncated_list, make_unknown_name_error

IGNORE = 255
FINGERS = ("thumb", "index", "middle", "ring", "pinky")
SIDES = ("left", "right")
SCHEMA_FILE = "schema.json"
"""The file in which a dataset's directory names its classes."""

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Schema:
    """The classes that the ids of a mask stand for.

    Args:
        name: What results and records call the schema.
        names: The class names, by id, with the background first.
        colours: One RGB triple for each class. By default, distinct colours are chosen.
        merges: For another schema's name, the class there of each class here.
        merges_from: The reverse of `merges`, so that a built-in schema can merge into this one.
        mirror_pairs: The pairs of classes that swap in a mirror image, or an empty list if none do.
            English names such as `left_thumb` and `right_thumb` are paired without it.
        hand_classes: The classes that are parts of a hand. It is needed unless the schema merges into or
            from a built-in one, uses the built-in class names, or has one foreground class or mirror pair.

    Example:
        Schema("manos", ["background", "izquierda", "derecha"], mirror_pairs=[["izquierda", "derecha"]])
    """

    name: str
    names: Sequence[str]
    colours: Sequence[Colour] = field(default=(), compare=False, repr=False)
    merges: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False, repr=False)
    merges_from: Mapping[str, Mapping[str, str]] = field(default_factory=dict, compare=False, repr=False)
    mirror_pairs: Sequence[Sequence[str]] | None = field(default=None, compare=False, repr=False)
    hand_classes: Sequence[str] | None = field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        names = tuple(self.names)
        if isinstance(self.names, str) or not all(isinstance(name, str) and name for name in names):
            raise HandBenchError(f"Schema {self.name!r}: names must be a list of class names.")
        if not 2 <= len(names) <= IGNORE or len(set(names)) != len(names):
            raise HandBenchError(f"Schema {self.name!r} needs 2 to 255 classes, each with its own name.")
        colours = tuple(tuple(colour) for colour in self.colours) or _make_distinct_colours(len(names))
        valid = all(len(colour) == 3 and all(value in range(256) for value in colour) for colour in colours)
        if not valid or len(colours) != len(names) or len(set(colours)) != len(names):
            raise HandBenchError(f"Schema {self.name!r} needs one distinct RGB colour for each class.")
        for merges in (self.merges, self.merges_from):
            if not (isinstance(merges, Mapping) and all(isinstance(m, Mapping) for m in merges.values())):
                raise HandBenchError(f"Schema {self.name!r}: a merge is {{schema: {{class: class, ...}}}}.")
        object.__setattr__(self, "names", names)
        object.__setattr__(self, "colours", colours)
        if self.mirror_pairs is not None:
            pairs = tuple(tuple(pair) for pair in self.mirror_pairs)
            paired = [name for pair in pairs for name in pair if name in names]
            if any(len(pair) != 2 for pair in pairs) or len(set(paired)) != 2 * len(pairs):
                raise HandBenchError(
                    f'Schema {self.name!r}: mirror_pairs is a list such as [["izquierda", "derecha"]]. Each '
                    "name must be one of the schema's classes, and may appear only once."
                )
            object.__setattr__(self, "mirror_pairs", pairs)
        if self.hand_classes is not None:
            if isinstance(self.hand_classes, str) or not all(name in names for name in self.hand_classes):
                raise HandBenchError(f"Schema {self.name!r}: hand_classes must be a list of its class names.")
            object.__setattr__(self, "hand_classes", tuple(self.hand_classes))

    def __len__(self) -> int:
        return len(self.names)

    @functools.cached_property
    def hand_ids(self) -> list[int]:
        """The ids of the classes that are parts of a hand. It is empty if the schema does not state them."""
        hand_classes = self._find_hand_classes()
        return [i for i, name in enumerate(self.names) if name in hand_classes]

    def check_has_hands(self) -> None:
        """Raise unless the schema states which of its classes are hands."""
        if not self.hand_ids:
            raise HandBenchError(
                f"Schema {self.name!r} does not state which of {format_truncated_list(self.names[1:])} are "
                'hands. Add "hand_classes" to it: the list of the classes that are parts of a hand.'
            )

    def _find_hand_classes(self) -> Collection[str]:
        if self.hand_classes is not None:
            return self.hand_classes
        for name in SCHEMAS:
            if name in self.merges:
                return {own for own, built_in in self.merges[name].items() if built_in in _HAND_NAMES}
            if merge := self.merges_from.get(name):
                return set(merge.values()) - {merge.get("background"), merge.get("person")}
        if built_in_names := [name for name in self.names if split_label_words(name) in _HAND_WORDS]:
            return built_in_names
        foreground = set(self.names[1:]) - {"person"}
        return foreground if len(foreground) == 1 or foreground in map(set, self.swapped_names) else ()

    @property
    def palette(self) -> np.ndarray:
        """256 x 3 colours by id; ignored pixels are white."""
        palette = np.full((256, 3), 255, np.uint8)
        palette[: len(self)] = self.colours
        return palette

    @functools.cached_property
    def swapped_names(self) -> list[tuple[str, str]]:
        """The pairs of classes that swap in a mirror: those listed, then those whose names show it."""
        pairs = [(first, second) for first, second in self.mirror_pairs or ()]
        listed = {name for pair in pairs for name in pair}
        words = {name: split_label_words(name) for name in self.names if name not in listed}
        counts = Counter(words.values())
        names = {own: name for name, own in words.items() if counts[own] == 1}
        for own, name in names.items():
            other = tuple(sorted("right" if word == "left" else word for word in own))
            if parse_side(name) == "left" and other in names:
                pairs.append((name, names[other]))
        return pairs

    @property
    def can_mirror(self) -> bool:
        """Whether it is known what each class becomes in a mirror. If not, frames must not be flipped."""
        return not self._find_unpaired_names()

    @functools.cached_property
    def swap_table(self) -> np.ndarray:
        """For each of the 256 ids, the id that it has in a mirror. Raises unless `can_mirror`."""
        if unpaired := self._find_unpaired_names():
            raise HandBenchError(
                f"Schema {self.name!r} does not state the counterpart of "
                f"{format_truncated_list(unpaired)} in a mirror. Add "
                '"mirror_pairs" to it: the pairs of classes that swap, or [] if none do.'
            )
        table = np.arange(256, dtype=np.uint8)
        for pair in self.swapped_names:
            first, second = map(self.names.index, pair)
            table[[first, second]] = second, first
        return table

    def _find_unpaired_names(self) -> list[str]:
        """Return the classes that may name a side, in any language, and have no known partner."""
        if self.mirror_pairs is not None:
            return []
        paired = {name for pair in self.swapped_names for name in pair}
        return [
            name
            for name in self.names
            if name not in paired and not set(split_label_words(name)) <= _SIDELESS
        ]

    def mirror(self, mask: np.ndarray) -> np.ndarray:
        """Return the mask of the horizontally flipped image: flipped, with left and right swapped."""
        return self.swap_table[np.asarray(mask)[..., ::-1]]

    def merge_table(self, target: "SchemaLike") -> np.ndarray:
        """Return the id in `target` of each of the 256 ids. Raise unless each class falls in one there."""
        target = get_schema(target)
        table = np.full(256, IGNORE, np.uint8)
        table[: len(self)] = [target.names.index(name) for name in self._get_merged_names(target)]
        return table

    def merge(self, mask: np.ndarray, target: "SchemaLike") -> np.ndarray:
        """Convert a mask of this schema's ids to the ids of a coarser schema."""
        mask = np.asarray(mask)
        self.check_ids(mask, "The mask")
        return self.merge_table(target)[mask]

    def merges_to(self, target: "SchemaLike") -> bool:
        try:
            self.merge_table(target)
        except HandBenchError:
            return False
        return True

    def check_ids(self, mask: np.ndarray, source: object) -> None:
        """Raise, naming `source`, if the mask holds an id that is neither a class nor 255."""
        if mask.size == 0 or (mask.min() >= 0 and mask.max() < len(self)):
            return
        unknown = mask[((mask < 0) | (mask >= len(self))) & (mask != IGNORE)]
        if unknown.size:
            raise HandBenchError(
                f"{source} holds id {unknown.max()}, but schema {self.name!r} has ids 0 to {len(self) - 1}."
            )

    def to_json(self) -> dict[str, Any]:
        """Return the fields that `get_schema` reads back."""
        return {
            "name": self.name,
            "names": list(self.names),
            "colours": [list(colour) for colour in self.colours],
            "merges": {name: dict(merge) for name, merge in self.merges.items()},
            "merges_from": {name: dict(merge) for name, merge in self.merges_from.items()},
            **({} if self.mirror_pairs is None else {"mirror_pairs": list(map(list, self.mirror_pairs))}),
            **({} if self.name in SCHEMAS else {"hand_classes": [self.names[i] for i in self.hand_ids]}),
        }

    def _get_merged_names(self, target: "Schema") -> Sequence[str]:
        if self.names == target.names:
            return self.names
        merge = self.merges.get(target.name) or target.merges_from.get(self.name)
        if merge is None:
            for name, onward in target.merges_from.items():
                if name in self.merges:  # RHD's `parts` reach a merge from `finger` through `finger`
                    merge = {own: onward.get(between, "") for own, between in self.merges[name].items()}
        if merge is None:
            options = ", ".join(self.merges) or "no other schema"
            raise HandBenchError(
                f"Schema {self.name!r} does not merge into {target.name!r}: its classes do not each fall "
                f"in one class there. It merges into {options}."
            )
        for name in self.names:
            if merge.get(name) not in target.names:
                raise HandBenchError(
                    f"The merge of {self.name!r} into {target.name!r} must give {name!r} one of the "
                    f"classes {', '.join(target.names)}."
                )
        return [merge[name] for name in self.names]


SchemaLike = Schema | str | Path | Mapping[str, Any]

_SYNONYMS = {
    "l": "left",
    "r": "right",
    "lh": "left hand",
    "rh": "right hand",
    "medium": "middle",
    "little": "pinky",
    "pinkie": "pinky",
    "bg": "background",
}
_PARTS = (*FINGERS, "finger", "fingers", "palm", "hand", "hands", "wrist", "arm", "forearm", "glove")
_SIDELESS = {*_PARTS, "background", "person", "body", "skin", "object", "other", "tip", "base", "nail"}
_PART = "|".join([*_PARTS, "medium", "little", "pinkie"])
_WORD_BREAK = re.compile(r"[\s_.,:/()\[\]-]+|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_RUN_TOGETHER = re.compile(rf"(left|right|[lr](?={_PART}|\d))(.+)|({_PART})(left|right|l|r)")


def split_label_words(label: str) -> tuple[str, ...]:
    """Return a label's words, normalised for case, separators, order and abbreviations.

    `left_hand`, `Hand (left)`, `lhand` and `LH` all give `("hand", "left")`.
    """
    words = []
    for typed in _WORD_BREAK.sub(" ", unicodedata.normalize("NFKC", label)).casefold().split():
        joined = _RUN_TOGETHER.fullmatch(typed)
        for word in filter(None, joined.groups()) if joined else [typed]:
            words += _SYNONYMS.get(word, word).split()
    if any(word in (*FINGERS, "palm") for word in words):
        words = [word for word in words if word not in ("finger", "hand")]
    return tuple(sorted(words))


def parse_side(label: str) -> str | None:
    """Return `"left"` or `"right"`, or None for a label that names neither side or both."""
    sides = set(split_label_words(label)) & set(SIDES)
    return sides.pop() if len(sides) == 1 else None


def _convert_hsv(hue: float, saturation: float, value: float) -> Colour:
    red, green, blue = (round(255 * part) for part in colorsys.hsv_to_rgb(hue / 360, saturation, value))
    return red, green, blue


def _make_distinct_colours(count: int) -> tuple[Colour, ...]:
    golden_angle = 137.508
    return (
        (0, 0, 0),
        *(_convert_hsv(i * golden_angle % 360, 0.8, 1 - 0.15 * (i % 3)) for i in range(1, count)),
    )


class _Part(NamedTuple):
    """One of RHD's ids: its class in each schema, and its colour."""

    parts: str
    parsing: str
    finger: str
    sided: str
    sideless: str
    sides: str
    hand: str
    colour: Colour


def _list_parts() -> Iterator[_Part]:
    background = "background"
    yield _Part(background, background, background, background, background, background, background, (0, 0, 0))
    yield _Part(
        "person", background, "person", background, background, background, background, (120, 125, 145)
    )
    hues = {"thumb": 0, "index": 48, "middle": 125, "ring": 215, "pinky": 295}
    # A finger has one hue on both hands: pale on the left, strong on the right.
    for side, saturation, palm_hue in (("left", 0.42, 175), ("right", 1.0, 24)):
        for finger in FINGERS:
            for segment, value in (("tip", 1.0), ("middle", 0.8), ("base", 0.6)):
                name, colour = f"{side}_{finger}_{segment}", _convert_hsv(hues[finger], saturation, value)
                whole = f"{side}_{finger}"
                yield _Part(name, name, whole, whole, finger, f"{side}_hand", "hand", colour)
        name = f"{side}_palm"
        yield _Part(name, name, name, name, "palm", f"{side}_hand", "hand", _convert_hsv(palm_hue, 0.9, 0.85))


def _build_schemas() -> dict[str, Schema]:
    table = list(_list_parts())
    columns = {name: [getattr(part, name) for part in table] for name in _Part._fields[:-1]}
    order = {name: list(dict.fromkeys(column)) for name, column in columns.items()}
    # IPN-Finger lists the palm between the thumb and the index finger.
    order["finger"][2:] = [f"{side}_{part}" for side in SIDES for part in ("thumb", "palm", *FINGERS[1:])]
    order["sided"][1:] = order["finger"][2:]
    order["sideless"][1:] = ["thumb", "palm", *FINGERS[1:]]
    schemas: dict[str, Schema] = {}
    for name, column in columns.items():
        pairs = {other: set(zip(column, columns[other], strict=True)) for other in columns if other != name}
        merges = {other: dict(sorted(pair)) for other, pair in pairs.items() if len(pair) == len(order[name])}
        colours = [table[column.index(label)].colour for label in order[name]]
        if name == "sideless":  # the right hand's strong colours
            colours[1:] = schemas["finger"].colours[-6:]
        schemas[name] = Schema(name, order[name], colours, merges)
    return schemas


SCHEMAS = _build_schemas()
_HAND_NAMES = {name for schema in SCHEMAS.values() for name in schema.names} - {"background", "person"}
_HAND_WORDS = set(map(split_label_words, _HAND_NAMES))


def get_schema(schema: SchemaLike) -> Schema:
    """Find a built-in schema, or read your own.

    Args:
        schema: A built-in schema's name, such as `finger`, a `Schema`, the path of a JSON file with a
            `Schema`'s arguments, or that file's contents.

    Example:
        hand_bench.get_schema("sides").names  # ("background", "left_hand", "right_hand")
    """
    if isinstance(schema, Schema):
        _check_built_in_name(schema, "The schema")
        return schema
    if isinstance(schema, Mapping):
        return _parse_schema(schema, "The schema")
    if isinstance(schema, str) and schema.lower() in SCHEMAS:
        return SCHEMAS[schema.lower()]
    path = Path(schema).expanduser()
    if path.suffix.lower() != ".json":
        raise make_unknown_name_error("schema", str(schema), [*SCHEMAS, "a .json file of your own"])
    try:
        return _parse_schema({"name": path.stem, **json.loads(path.read_bytes())}, str(path))
    except (OSError, ValueError, TypeError) as error:
        raise HandBenchError(f'{path} is not a schema such as {{"names": [...]}}: {error}') from error


def _parse_schema(fields: Mapping[str, Any], source: str) -> Schema:
    try:
        schema = Schema(**fields)
    except TypeError as error:
        keys = "name, names, colours, merges, merges_from, mirror_pairs and hand_classes"
        raise HandBenchError(f"{source} takes the keys {keys}: {error}") from error
    _check_built_in_name(schema, source)
    if fields.keys() >= {"colours", "merges", "merges_from"} and schema.hand_classes is None:
        # Stored by release 0.2 or earlier, whose models and datasets have no way to gain the key.
        hands = [schema.names[i] for i in schema.hand_ids] or [n for n in schema.names[1:] if n != "person"]
        schema = replace(schema, hand_classes=hands)
    return SCHEMAS.get(schema.name, schema)


def _check_built_in_name(schema: Schema, source: str) -> None:
    built_in = SCHEMAS.get(schema.name, schema)
    if (
        built_in != schema
        or schema.merges.keys() - built_in.merges
        or schema.merges_from != built_in.merges_from
    ):
        raise HandBenchError(
            f"{source} has other classes or merges than the built-in {schema.name!r}. Rename it."
        )
