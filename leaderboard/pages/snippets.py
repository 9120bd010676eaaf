"""The code that the site generates for a model or an entry."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from hand_bench.data.registry import HUB_PREFIX
from leaderboard.pages.formatting import format_id_range
from leaderboard.ranking.boards import Board, Row


class Step(NamedTuple):
    text: str
    code: str = ""
    language: str = "sh"


def make_install_step(repository: str | None) -> Step:
    source = shlex.quote(f"git+{repository}") if repository else ".  # in a clone of hand-bench"
    return Step("Install hand-bench, with Python 3.14 or later.", f"pip install {source}")


def make_predict_step(weights: str, refine: bool, schema: str) -> Step:
    code = f"import zoo\n\nparser = zoo.HandParser({weights!r}, schema={schema!r}, refine={refine})\n"
    code += "result = parser('photo.jpg')  # result.mask has the class ids\n"
    code += "result.overlay().save('overlay.jpg')"
    return Step("Label a photograph of your own with the same settings.", code, "python")


def generate_reproduction_steps(board: Board, row: Row, is_shipped: bool) -> Iterator[Step]:
    """Yield the steps that get the data and the model, and then the commands that the entry stores."""
    entry, result, benchmark = row.entry, row.entry.result, board.benchmark
    if benchmark is None and not result.dataset.startswith(HUB_PREFIX):
        yield Step("Put the dataset in the directory data, and its own classes, if any, in schema.json.")
    if benchmark and not benchmark.built_in:
        command = benchmark.how_to_get + " --split test" * benchmark.download
        yield Step(f"Get the test frames of {benchmark.title}. {benchmark.terms or ''}".strip(), command)
        if result.partial:
            yield Step(
                f"Copy its test frames {format_id_range(result)}, in its layout, to the directory subset."
            )
    if not entry.commands:
        yield Step("This entry stores no command. Ask its authors how it was scored.")
        return
    if any("--plugin plugin.py" in command for command in entry.commands):
        yield Step(f"Save the authors' code for {entry.architecture} as plugin.py. Read it first: it is run.")
    text = "Run the commands that the entry stores."
    if result.weights_sha256 is None and len(entry.commands) == 1:
        text = (
            "Save the mask that the authors' code gives each frame as predictions/<id>.png, and score them."
        )
    elif result.weights_sha256 and not (is_shipped or entry.weights):
        text = (
            "These weights do not ship. Get them from their authors, put them in ./weights, and score them."
        )
        if len(entry.commands) > 1:
            text = "Train the weights, which do not ship, and score them. A new run gives another score."
    warning = " The submitter wrote these commands, so read them first." * (not row.is_official)
    yield Step(text + warning, "\n".join(entry.commands))
