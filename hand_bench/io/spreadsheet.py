"""CSV in which whatever a user has named stays plain text."""

import csv
import io
import re
from collections.abc import Iterable


def format_csv(headers: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """A CSV file's text. Floats keep six decimals, and None is an empty cell."""
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_format_cell, row) for row in (headers, *rows))
    return file.getvalue()


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        # An apostrophe keeps a spreadsheet from running text as a formula, even one that splits at `;`.
        return re.sub(r"(^|[;\t\r\n])(?=[\s\"]*[=+@-])", r"\1'", value)
    return round(value, 6) if isinstance(value, float) else value
