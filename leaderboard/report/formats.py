"""A table, whose rows are dicts by header, as text, Markdown, LaTeX or CSV. Names stay text in each."""

import io
import re
import shutil
import sys
import textwrap
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

from rich.cells import cell_len
from rich.console import Console

from hand_bench.io import markdown, spreadsheet
from hand_bench.runtime.terminal import build_table

Rows = Sequence[Mapping[str, Any]]

_LATEX_WIDTH = 100
"""About how many characters fit across a page."""
_LATEX_LETTERS = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    # After `\\` or a rule, LaTeX would read these as the start of an option.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def format_text(rows: Rows, caption: str) -> str:
    width = shutil.get_terminal_size((sys.maxsize, 0)).columns  # in a file, each row stays one line
    console = Console(
        file=(file := io.StringIO()), width=10_000, markup=False, emoji=False, color_system=None
    )
    for headers in _split_columns(rows, width):
        console.print()
        console.print(build_table(headers, _select_cells(rows, headers), numbers=range(1, len(headers))))
    return f"{textwrap.fill(caption, min(width, 100), break_on_hyphens=False)}\n{file.getvalue()}"


def format_markdown(rows: Rows, text_columns: Container[str] = ("Model",)) -> str:
    """Columns that are empty in every row are omitted. All but `text_columns` are aligned right."""
    headers = [header for header in rows[0] if any(row[header] for row in rows)]
    numbers = [index for index, header in enumerate(headers) if header not in text_columns]
    titles = [header.replace("\n", " ") for header in headers]
    return markdown.format_table(titles, _select_cells(rows, headers), numbers)


def format_latex(rows: Rows, caption: str) -> str:
    """A float that needs only the booktabs package."""
    lines = [
        r"\begin{table*}",
        r"\centering\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\caption{{{_escape_latex(caption)}}}\smallskip",
        "\n\\par\\medskip\n".join(_format_tabular(rows, each) for each in _split_columns(rows, _LATEX_WIDTH)),
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def format_csv(records: Rows, columns: Iterable[str] | None = None) -> str:
    keys = list(columns or dict.fromkeys(key for record in records for key in record))
    return spreadsheet.format_csv(keys, ([record.get(key) for key in keys] for record in records))


def _select_cells(rows: Rows, headers: Sequence[str]) -> list[list[str]]:
    return [[row[header] or "-" for header in headers] for row in rows]


def _split_columns(rows: Rows, width: int) -> list[list[str]]:
    """The headers, in blocks that fit `width`. Each block repeats the first column."""
    widths = {key: 3 + max(map(cell_len, [*key.split("\n"), *(row[key] for row in rows)])) for key in rows[0]}
    first, *others = widths
    blocks = [[first]]
    for header in others:
        if len(blocks[-1]) > 1 and sum(map(widths.__getitem__, blocks[-1])) + widths[header] > width + 3:
            blocks.append([first])
        blocks[-1].append(header)
    return blocks


def _format_tabular(rows: Rows, headers: Sequence[str]) -> str:
    header_lines = zip(*(header.rpartition("\n")[::2] for header in headers), strict=True)
    lines = [
        r"\makebox[\linewidth]{%",  # long names then overflow evenly into both margins
        rf"\begin{{tabular}}{{@{{}}l{'r' * (len(headers) - 1)}@{{}}}}",
        r"\toprule",
        *(" & ".join(map(_escape_latex, line)) + r" \\" for line in header_lines),
        r"\midrule",
        *(
            " & ".join([_escape_latex(name), *map(_format_latex_number, cells)]) + r" \\"
            for name, *cells in _select_cells(rows, headers)
        ),
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    return "\n".join(lines)


def _escape_latex(text: str) -> str:
    escaped = text.translate(str.maketrans(_LATEX_LETTERS))
    return re.sub(r"([-',])(?=\1)", r"\1{}", escaped)  # two hyphens would be set as one dash


def _format_latex_number(cell: str) -> str:
    return "--" if cell == "-" else re.sub(r"\[.*\]", r"{\\scriptsize\g<0>}", re.sub(r"(?<!e)-", "$-$", cell))
