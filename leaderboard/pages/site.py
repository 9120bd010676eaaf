"""The static site. It requests nothing from other hosts, and all but the demo works from disk."""

from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from hand_bench.data.registry import DATASETS
from hand_bench.errors import HandBenchError
from hand_bench.evaluation import breakdown
from hand_bench.runtime.terminal import format_percent
from hand_bench.schemas import Schema, get_schema
from leaderboard.pages import formatting, overlays, snippets
from leaderboard.pages.published import compare_with_papers, load_papers
from leaderboard.pages.svg_chart import render_chart
from leaderboard.pages.tables import CSV_KEY
from leaderboard.ranking.boards import Board, Row
from leaderboard.ranking.cost_chart import COLORS
from leaderboard.ranking.recommendations import select_recommendations
from leaderboard.submissions.commands import load_shipped_names

_RUNTIME_DIRECTORY = "node_modules/onnxruntime-web/dist"
_RUNTIME_FILES = ("ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm")


class SiteOptions(NamedTuple):
    repository: str | None = None
    examples_directory: Path | None = None
    """The project's `examples/` with its npm packages and `model.onnx`, from which the demo is copied."""
    photographs: bool = False
    """Whether to run the shipped models on a prepared copy of TI1K."""


def generate_site_files(boards: Sequence[Board], options: SiteOptions) -> Iterator[tuple[str, bytes]]:
    """Yield each file's relative path and contents."""
    templates, names = _make_environment(options), load_shipped_names()
    comparisons = list(compare_with_papers(boards))
    with_samples = [(board, row) for board in boards for row in board.settings if row.entry.samples]
    bundled_names = load_shipped_names(third_party=False)
    photographed = [
        row.entry
        for _, row in with_samples
        if options.photographs and row.is_official and row.entry.result.weights_sha256 in bundled_names
    ]
    templates.globals["photographed"] = {entry.key for entry in photographed}

    def render_page(template: str, path: str = "", **values: object) -> tuple[str, bytes]:
        text = templates.get_template(template).render(root="../" * path.count("/"), **values)
        return path or template, text.encode()

    if options.photographs:
        yield from overlays.generate_ti1k_overlays(photographed, names)
    if options.examples_directory:
        yield from _read_demo_files(options.examples_directory)
    yield render_page("try.html")
    yield from overlays.generate_sample_overlays(boards)
    for name in ("site.css", "site.js"):
        yield name, files("leaderboard.pages").joinpath("static", name).read_bytes()
    used = {board.result.dataset for board in boards}
    yield render_page(
        "index.html",
        boards=boards,
        empty={name: each for name, each in DATASETS.items() if each.benchmark and name not in used},
        recommendations=select_recommendations(boards),
        comparisons=comparisons,
    )
    yield render_page("published.html", papers=load_papers(), comparisons=comparisons)
    yield render_page("submit.html")
    yield render_page("csv.html", key=CSV_KEY)
    for board in boards:
        own_comparisons = [each for each in comparisons if each.board is board]
        yield render_page("board.html", f"boards/{board.slug}.html", board=board, comparisons=own_comparisons)
        for section in board.sections:
            for model, row in ((each, setting) for each in section.rows for setting in each.settings):
                yield render_page(
                    "entry.html",
                    f"entries/{row.entry.key}.html",
                    **{"board": board, "section": section, "model": model, "row": row},
                    weights=names.get(row.entry.result.weights_sha256),
                    sample_source=(board, row) if row.entry.samples else _find_samples(row, with_samples),
                )


def _make_environment(options: SiteOptions) -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("leaderboard.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    # `format_amount` is the filter `amount`, and so on.
    formatters = vars(formatting) | {"format_percent": format_percent}
    templates.filters |= {name[7:]: value for name, value in formatters.items() if name.startswith("format_")}
    templates.globals |= {
        "formatting": formatting,
        "snippets": snippets,
        "breakdown": breakdown,
        "render_chart": render_chart,
        "chart_colors": COLORS,
        "get_board_schema": _get_board_schema,
        "finger_schema": get_schema("finger"),
        "has_demo": options.examples_directory is not None,
        "repository": options.repository,
        "install": snippets.make_install_step(options.repository),
    }
    return templates


def _get_board_schema(board: Board) -> Schema:
    return get_schema({"name": board.result.schema, "names": [each.name for each in board.result.per_class]})


def _find_samples(row: Row, candidates: Sequence[tuple[Board, Row]]) -> tuple[Board, Row] | None:
    """Return an entry with samples: of the same weights and setting, or else of the same architecture."""

    def get_keys(each: Row) -> tuple[object, ...]:
        result = each.entry.result
        return (result.weights_sha256 or each.entry.name, result.refine), each.entry.architecture or each.name

    for index, key in enumerate(get_keys(row)):
        for board, other in candidates:
            if get_keys(other)[index] == key and (other.is_official or other.status == row.status):
                return board, other
    return None


def _read_demo_files(examples_directory: Path) -> Iterator[tuple[str, bytes]]:
    paths = [examples_directory / name for name in ("demo.js", "hand-parser.js", "model.onnx")]
    paths += [examples_directory / _RUNTIME_DIRECTORY / name for name in _RUNTIME_FILES]
    for path in [*paths, *examples_directory.glob("model.estimator.onnx")]:
        if not path.is_file():
            raise HandBenchError(
                f"{path} does not exist. In examples/, run `npm install` and export model.onnx."
            )
        yield f"try/{path.name}", path.read_bytes()
