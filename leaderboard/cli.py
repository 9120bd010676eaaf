"""`hand-bench leaderboard`."""

import functools
import shlex
from pathlib import Path
from typing import Annotated

import typer

from hand_bench.cli import options
from hand_bench.errors import HandBenchError
from zoo.cli import options as model_options

app = typer.Typer(help="Submit a result, check the entries, build the table and the site.")

LOCAL = Path("leaderboard")
_detail = functools.partial(typer.Option, rich_help_panel="Entry")

BoardToWrite = Annotated[Path, typer.Option("--board", help="The board's directory.")]
BoardToRead = Annotated[
    Path | None,
    typer.Option("--board", help="The board's directory. Default: ./leaderboard, or else the installed one."),
]
Name = Annotated[str, _detail(help="The row's name.")]
Authors = Annotated[list[str] | None, _detail("--author", help="Repeat for each author.")]
Links = Annotated[list[str] | None, _detail("--link", help="Paper, code or weights; repeat.")]
TrainingData = Annotated[str | None, _detail(help="All that it was trained on, pretraining included.")]
Compute = Annotated[str | None, _detail(help="What training cost, such as '6 hours on one A100'.")]
InDomain = Annotated[bool | None, _detail("--in-domain/--zero-shot", help="Did it train on this dataset?")]
Commands = Annotated[list[str] | None, _detail("--command", help="What made the weights or PNGs.")]
Corrupt = Annotated[bool, typer.Option("--corrupt", help="Also store the drop under each corruption.")]


@app.command()
def submit(
    result: Annotated[Path, typer.Argument(help="The file from `--out` of score or evaluate.")],
    name: Name,
    authors: Authors = None,
    links: Links = None,
    training_data: TrainingData = None,
    compute: Compute = None,
    in_domain: InDomain = None,
    commands: Commands = None,
    scored_gflops: Annotated[float | None, _detail(help="10^9 multiply-adds of a prediction.")] = None,
    predictions: Annotated[
        Path | None, typer.Option(help="The scored PNGs, to show four on the page. Synthetic boards only.")
    ] = None,
    prediction_schema: Annotated[str | None, typer.Option(help="As given to score.")] = None,
    prediction_masks: Annotated[str | None, typer.Option(help="As given to score.")] = None,
    weights: Annotated[str | None, _detail(help="hf://user/repo, so that readers can load it.")] = None,
    equal_budget: Annotated[
        Path | None, typer.Option(metavar="RUN", help="The scored run's directory, to join that track.")
    ] = None,
    board: BoardToWrite = LOCAL,
    overwrite: options.Overwrite = False,
) -> None:
    """Turn a result file into an entry, ready for a pull request."""
    from hand_bench.evaluation.result import Result
    from hand_bench.io.output_check import check_outputs
    from leaderboard.submissions import store
    from leaderboard.submissions.check import check_entry
    from leaderboard.submissions.entry import Details, validate_document
    from leaderboard.submissions.samples import read_samples
    from leaderboard.submissions.submit import add_entry, join_equal_budget_track, make_entry

    fields: dict = {"name": name, "authors": authors or [], "links": links or [], "commands": commands or []}
    fields |= {"training_data": training_data, "compute": compute, "in_domain": in_domain}
    fields |= {"scored_gflops": scored_gflops, "weights": weights}
    details, scored = validate_document(Details, fields, "The entry"), Result.load(result)
    if equal_budget:
        details, record = join_equal_budget_track(details, equal_budget)
        if record.sha256 != scored.weights_sha256:
            raise HandBenchError(f"{result} was not scored with the weights in {equal_budget}.")
    settings = {"--prediction-schema": prediction_schema, "--prediction-masks": prediction_masks}
    if scored.weights_sha256:
        settings = {"--size": "{}x{}".format(*scored.size) if scored.size else None}
    scoring_options = [word for option, value in settings.items() if value for word in (option, value)]
    entry = make_entry(details, scored, {}, scoring_options)
    check_outputs([store.get_entry_path(board, entry)], [result, predictions, equal_budget])
    if predictions:
        check_entry(entry, result)
        samples = read_samples(predictions, scored, prediction_schema, prediction_masks)
        entry = make_entry(details, scored, samples, scoring_options)
    path = add_entry(board, entry, overwrite=overwrite)
    print(f"Wrote {path}")
    if entry.result.partial:
        print(f"It is a partial run, so it ranks only with others on the same {scored.samples:,} frames.")
    stated = {"--training-data": entry.training_data, "--compute": entry.compute}
    stated["--in-domain or --zero-shot"] = None if entry.in_domain is None else "stated"
    if missing := [option for option, value in stated.items() if value is None]:
        print(f"Not stated: {', '.join(missing)}. To add them, repeat this with --overwrite.")
    board_option = "" if board == LOCAL else f" --board {shlex.quote(str(board))}"
    print(f"To see it among the other rows: hand-bench leaderboard build{board_option} --out site")
    if not store.StoredEntry(path, entry).is_public:
        print("It is on your own data, so it stays local: `table` leaves it out, and `review` rejects it.")
        return
    first = "Run `hand-bench leaderboard table`, then open" if (board / store.TABLE).exists() else "Open"
    print(f"{first} a pull request that adds it as leaderboard/{store.ENTRIES}/{entry.key}.json")


@app.command()
def check(board: BoardToRead = None) -> None:
    """Recompute every entry's scores, and compare its counts with the ground truth."""
    from leaderboard.submissions.check import check_board

    board = _resolve_board(board)
    entries = check_board(board)
    reproduced = sum(stored.attestation is not None for stored in entries)
    print(f"{board} passes: {reproduced:,} reproduced, {len(entries) - reproduced:,} self-reported.")


@app.command()
def build(
    out: Annotated[Path, typer.Option(help="The directory for the site, the Markdown table and the CSV.")],
    board: BoardToRead = None,
    alone: Annotated[bool, typer.Option("--alone", help="Leave out the entries that ship.")] = False,
    repository: Annotated[
        str | None,
        typer.Option(envvar="HAND_BENCH_REPOSITORY", help="The project's URL, to install and submit."),
    ] = None,
    examples: Annotated[
        Path | None,
        typer.Option(help="The project's examples/, with node_modules and model.onnx, for the demo."),
    ] = None,
    photographs: Annotated[
        bool, typer.Option("--photographs", help="Run the shipped models on a prepared ti1k, and show it.")
    ] = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Check the entries, then write the static site."""
    from leaderboard.pages.build import build_site
    from leaderboard.pages.site import SiteOptions
    from leaderboard.submissions.entry import validate_url

    try:
        repository = validate_url(repository.rstrip("/")) if repository else None
    except ValueError as error:
        raise HandBenchError(f"--repository: {error}.") from error
    site_options = SiteOptions(repository, examples, photographs)
    build_site(_resolve_board(board), out, site_options, alone=alone, overwrite=overwrite)
    print(f"Wrote {out / 'index.html'}")


@app.command()
def table(
    check: Annotated[bool, typer.Option("--check", help="Write nothing; fail if it is stale.")] = False,
    board: BoardToWrite = LOCAL,
    overwrite: options.Overwrite = False,
) -> None:
    """Check the entries, then write the Markdown table that is kept beside them."""
    from leaderboard.pages.build import check_table, write_table

    path = check_table(board) if check else write_table(board, overwrite=overwrite)
    print(f"{path} is current." if check else f"Wrote {path}")


@app.command(rich_help_panel="For maintainers")
def reproduce(
    model: Annotated[str, typer.Argument(help="A zoo name, a run directory or hf://user/repo.")],
    dataset: options.DatasetOption,
    name: Name,
    root: options.Root = None,
    partial: options.Partial = False,
    refine: Annotated[bool, typer.Option("--refine", help="Add a second pass over each hand.")] = False,
    corrupt: Corrupt = False,
    equal_budget: Annotated[
        bool, typer.Option("--equal-budget", help="Enter a run of `hand-bench compare` on that track.")
    ] = False,
    authors: Authors = None,
    links: Links = None,
    training_data: TrainingData = None,
    compute: Compute = None,
    in_domain: InDomain = None,
    commands: Commands = None,
    plugin: model_options.Plugin = None,
    device: model_options.Device = None,
    board: BoardToWrite = LOCAL,
    overwrite: options.Overwrite = False,
) -> None:
    """Run a model's weights on a test split, and enter the result as reproduced."""
    from leaderboard.submissions.entry import Details, validate_document
    from leaderboard.submissions.reproduce import reproduce_entry
    from leaderboard.submissions.submit import add_entry, join_equal_budget_track

    fields: dict = {"name": name, "authors": authors or [], "links": links or [], "commands": commands or []}
    fields |= {"training_data": training_data, "compute": compute, "in_domain": in_domain}
    fields["weights"] = model if model.startswith("hf://") else None
    details = validate_document(Details, fields, "The entry")
    if equal_budget:
        details, _ = join_equal_budget_track(details, Path(model))
    settings = {"root": root, "partial": partial, "refine": refine, "corrupt": "all" if corrupt else None}
    entry, attestation = reproduce_entry(model, dataset, details, device=device, **settings)
    path = add_entry(board, entry, attestation=attestation, overwrite=overwrite)
    print(f"Wrote {path} ({entry.result.metric} {100 * entry.result.miou:.2f}) and its attestation.")


@app.command(rich_help_panel="For maintainers")
def refresh(
    weights: Annotated[list[str] | None, typer.Argument(help="Shipped weight sets. By default all.")] = None,
    roots: Annotated[
        list[str] | None,
        typer.Option("--root", metavar="FAMILY=PATH", help="A copy, such as rhd=RHD_published_v2; repeat."),
    ] = None,
    datasets: Annotated[
        list[str] | None,
        typer.Option("--dataset", help="Repeat it. By default the built-in ones and each --root's."),
    ] = None,
    corrupt: Corrupt = False,
    device: model_options.Device = None,
    board: BoardToWrite = LOCAL,
) -> None:
    """Replace the rows of shipped weights on every board that they fit, and write the table."""
    from leaderboard.pages.build import write_table
    from leaderboard.submissions.reproduce import refresh_entries

    roots_by_family = {family: path for family, _, path in (root.partition("=") for root in roots or ())}
    if not all(roots_by_family.values()):
        raise HandBenchError("Write --root as FAMILY=PATH, such as rhd=RHD_published_v2.")
    for entry in refresh_entries(board, weights or (), datasets or (), roots_by_family, corrupt, device):
        result = entry.result
        print(f"{result.dataset}: {entry.name}: {result.metric} {100 * result.miou:.2f}", flush=True)
    print(f"Wrote {write_table(board)}")


@app.command(rich_help_panel="For maintainers")
def review(head: Annotated[str, typer.Argument(help="The pull request's fetched commit.")]) -> None:
    """Check a pull request against the checked-out branch, without running its code."""
    from leaderboard.pages.build import format_public_table
    from leaderboard.submissions.review import review_commit

    added = review_commit(head, format_public_table)
    print("\n".join(f"{name} passes." for name in added) or "It changes no entry.")


def _resolve_board(board: Path | None) -> Path:
    from leaderboard.submissions import store

    return board or (LOCAL if (LOCAL / store.ENTRIES).is_dir() else store.INSTALLED)
