"""User errors, and helpers that format their messages."""

import difflib
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class HandBenchError(Exception):
    """Invalid input. The message names the file, the cause and the fix."""


def format_truncated_list(items: Sequence[object], max_count: int = 5) -> str:
    """The first few of a list that may be long, for a message."""
    shown = ", ".join(str(item) for item in items[:max_count])
    return shown if len(items) <= max_count else f"{shown} and {len(items) - max_count:,} more"


def make_unknown_name_error(kind: str, name: str, known: Iterable[str]) -> HandBenchError:
    """The error for a mistyped name, with the nearest one that exists."""
    names = list(known)
    nearest = difflib.get_close_matches(name, names, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return HandBenchError(f"There is no {kind} {name!r}.{hint} Choose from: {', '.join(names)}.")


def make_no_foreground_error(dataset: str) -> HandBenchError:
    return HandBenchError(
        f"No foreground was seen in the ground truth of {dataset}: every pixel is 0 or 255, and 255 means "
        "'ignore'. If your masks mark hands with 255, save them with 1 instead."
    )


def format_validation_error(error: "ValidationError") -> str:
    """One line from pydantic's report: where, and what is wrong there."""
    first_error = error.errors()[0]
    location = ".".join(str(part) for part in first_error["loc"])
    message = first_error["msg"].removeprefix("Value error, ")
    return f"{location}: {message}" if location else message
