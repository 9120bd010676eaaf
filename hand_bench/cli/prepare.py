"""`hand-bench prepare`."""

import sys
from typing import Annotated, Any

import typer

from hand_bench.cli import options
from hand_bench.errors import HandBenchError

_PANEL = "Downloading"


@options.add_dataset_options
def prepare(
    dataset: options.DatasetArgument,
    path: Annotated[
        str | None, typer.Argument(help="Its directory or zip; for ipn-finger also hf://datasets/user/repo.")
    ] = None,
    split: Annotated[str | None, typer.Option(help="Only this split.", rich_help_panel="Dataset")] = None,
    download: Annotated[
        bool, typer.Option("--download", help="Fetch it from its publisher.", rich_help_panel=_PANEL)
    ] = False,
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Accept its terms without asking.", rich_help_panel=_PANEL)
    ] = False,
    url: Annotated[str | None, typer.Option(help="A mirror of its zip.", rich_help_panel=_PANEL)] = None,
    **dataset_options: Any,
) -> None:
    """Validate a copy of a dataset and save its options, so that other commands need no --root."""
    from hand_bench.data.registry import DatasetOptions, get_dataset_entry
    from hand_bench.runtime.terminal import build_table, stderr, stdout

    entry = get_dataset_entry(dataset)
    root = dataset_options.pop("root")
    if path and root:
        raise HandBenchError("Give the copy once, as PATH or as --root.")
    path = path or root
    if url and not download:
        raise HandBenchError("--url says where --download fetches from. Pass both.")
    if entry.built_in and path is None:
        stdout.print(f"{dataset} is built in and needs no preparing.")
        return
    if download and not entry.download:
        raise HandBenchError(f"{dataset} has no download. To get it: {entry.how_to_get}.")
    if download and path:
        raise HandBenchError("Give a path or --download, not both. Downloads go under HAND_BENCH_HOME.")

    from hand_bench.data.custom import prepare as preparing
    from hand_bench.data.readers.validation_errors import DatasetValidationError

    if download:
        if entry.terms:
            _accept_terms(entry.terms, yes)
        path = str(preparing.download_dataset(dataset, split, url))
    resolved = DatasetOptions(root=path, **dataset_options)
    try:
        prepared = preparing.prepare_dataset(dataset, split, resolved)
    except DatasetValidationError as error:
        raise HandBenchError(error.format_report()) from error
    rows = [(name, f"{len(samples):,}") for name, samples in prepared.splits.items()]
    stdout.print(build_table(["Split", "Samples"], rows, numbers=[1]))
    where = f" from {prepared.request.root}" if prepared.request.root else ""
    how = f" and masks read as {prepared.request.masks}" if prepared.request.masks else ""
    stdout.print(f"\n{dataset} is ready{where}, with schema {prepared.schema.name!r}{how}.", soft_wrap=True)
    for warning in prepared.request.warnings:
        stderr.print(f"Warning: {warning}")


def _accept_terms(terms: str, accepted: bool) -> None:
    from hand_bench.runtime.terminal import stderr

    stderr.print(terms)
    if not (accepted or (sys.stdin.isatty() and typer.confirm("Do you accept these terms?", err=True))):
        raise HandBenchError("Nothing was downloaded. Pass --yes to accept these terms.")
