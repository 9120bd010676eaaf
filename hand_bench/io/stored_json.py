"""The one way to read a versioned JSON file, and the layout in which such files are written."""

import functools
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from hand_bench.errors import HandBenchError, format_validation_error
from hand_bench.io.files import StrPath

Fields = dict[str, Any]


@dataclass(frozen=True)
class Format[T]:
    """A kind of JSON file, whose key `format` holds its version.

    Args:
        model: The pydantic model, dataclass or `TypedDict` that the fields are checked against. It is
            given the key `format` too.
        kind: What messages call such a file, with its article.
        version: The version that is written today.
        upgrades: For each older version, a function that turns its fields into those of the next.
        max_bytes: A larger file is rejected before it is read.

    Example:
        RESULT = Format(Result, "a result", version=2, upgrades={1: add_timings})
        result = RESULT.load("result.json")
    """

    model: type[T]
    kind: str
    version: int = 1
    upgrades: Mapping[int, Callable[[Fields], Fields]] = field(default_factory=dict)
    max_bytes: int = 64 << 20

    def load(self, path: StrPath) -> T:
        """Read the file at `path`."""
        try:
            self._check_size(Path(path).stat().st_size, path)
            data = Path(path).read_bytes()
        except OSError as error:
            raise HandBenchError(f"{path} cannot be read: {error.strerror}.") from error
        return self.loads(data, path)

    def loads(self, data: str | bytes, name: object) -> T:
        """Read a file's contents. Messages call the file `name`."""
        self._check_size(len(data), name)
        return self.validate(parse_json(data, name), name)

    def validate(self, fields: object, name: object) -> T:
        """Check parsed JSON, after upgrading it to today's version."""
        if not isinstance(fields, Mapping) or type(fields.get("format")) is not int:
            raise HandBenchError(f"{name} is not {self.kind} of hand-bench: it has no format number.")
        current = dict(fields)
        while (version := current["format"]) != self.version:
            if version not in self.upgrades:
                raise HandBenchError(
                    f"{name} has format {version}, but this hand-bench reads {self.version}. "
                    f"Upgrade it, or check that the file is {self.kind}."
                )
            try:
                current = {**self.upgrades[version](current), "format": version + 1}
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise HandBenchError(f"{name} is not valid as {self.kind}: {error!r}.") from error
        try:
            return self._type_adapter.validate_python(current)
        except ValidationError as error:
            raise HandBenchError(
                f"{name} is not valid as {self.kind}: {format_validation_error(error)}."
            ) from error

    def _check_size(self, byte_count: int, name: object) -> None:
        if byte_count > self.max_bytes:
            raise HandBenchError(f"{name} is past the limit of {self.max_bytes >> 20} MB for {self.kind}.")

    @functools.cached_property
    def _type_adapter(self) -> TypeAdapter[T]:
        return TypeAdapter(self.model)


def parse_json(data: str | bytes, name: object) -> Any:
    """Any JSON, in UTF-8, UTF-16 or UTF-32. A syntax error is reported under `name`."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise HandBenchError(f"{name} cannot be read as JSON: {error}") from error


def format_json(fields: dict[str, Any], levels: int = 1, indent: str = "") -> str:
    """JSON with one key on each line, down to `levels` deep. It is small and reads well in a diff."""
    inner = indent + "  "

    def format_value(value: Any) -> str:
        is_nested = levels > 1 and isinstance(value, dict) and value
        return format_json(value, levels - 1, inner) if is_nested else json.dumps(value)

    lines = (f"{inner}{json.dumps(key)}: {format_value(value)}" for key, value in fields.items())
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
