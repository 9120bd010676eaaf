"""Terminal output. Markup is off, so that names and paths print as they are."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from rich.console import Console

if TYPE_CHECKING:
    from rich.progress import Progress
    from rich.table import Table

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True, soft_wrap=True)


def make_progress_bar(*, show: bool = True, counts: bool = True) -> "Progress":
    """A bar on standard error that leaves nothing behind, and is silent off a terminal."""
    from rich import progress

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn() if counts else progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        disable=not (show and stderr.is_terminal),
    )


def track_progress[T](items: Iterable[T], description: str, total: int, *, show: bool = True) -> Iterator[T]:
    """Yield `items` under a progress bar."""
    with make_progress_bar(show=show) as bar:
        yield from bar.track(items, total=total, description=description)


def build_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: Iterable[int] = ()
) -> "Table":
    """A plain table; the columns in `numbers` are aligned right."""
    from rich.box import SIMPLE_HEAD
    from rich.table import Table

    right_aligned = set(numbers)
    table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column, header in enumerate(headers):
        table.add_column(header, justify="right" if column in right_aligned else "left", overflow="fold")
    for row in rows:
        table.add_row(*(str(cell) for cell in row))
    return table


def format_percent(fraction: float | None) -> str:
    """A fraction as a percentage with two decimals, or a dash for None."""
    return "-" if fraction is None else f"{100 * fraction:.2f}"
