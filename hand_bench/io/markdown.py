"""Markdown in which whatever a user has named stays plain text."""

import html
import re
from collections.abc import Container, Iterable, Sequence

# Emphasis, links, cell breaks, formulas, mentions, emoji, bare addresses, and the start of a list.
_MARKUP = re.compile(r"[\\`*_\[\]|~$#@]|:(?=\S)|(?<=www)\.|^[-+](?=[- ])", re.IGNORECASE)
_LIST_NUMBER = re.compile(r"^\d+(?=[.)]( |$))")


def escape_text(value: object) -> str:
    """`value` on one line, escaped so that Markdown shows it as it is."""
    escaped = _MARKUP.sub(r"\\\g<0>", " ".join(str(value).split()))
    return html.escape(_LIST_NUMBER.sub(r"\g<0>\\", escaped), quote=False)


def format_code_block(*lines: str) -> str:
    """An indented code block. Unlike a fenced one, it cannot be closed by anything inside it."""
    return "\n".join("    " + " ".join(line.split()) for line in lines)


def format_table(
    headers: Sequence[str], rows: Iterable[Iterable[object]], numbers: Container[int] = ()
) -> str:
    """A table of escaped cells. The columns in `numbers` are aligned right."""
    rule = ["--:" if column in numbers else "---" for column in range(len(headers))]
    lines = [map(escape_text, headers), rule, *(map(escape_text, row) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
