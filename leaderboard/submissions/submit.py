"""Making an entry from a result, and adding it to a board's directory."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from hand_bench.errors import HandBenchError
from hand_bench.evaluation.bootstrap import estimate_drops
from hand_bench.evaluation.result import Result
from hand_bench.io.files import lock_output_file, write_text
from leaderboard.submissions import store
from leaderboard.submissions.check import check_entry, find_conflicts, infer_in_domain
from leaderboard.submissions.commands import format_scoring_command, format_track_command
from leaderboard.submissions.entry import (
    MAX_FILE_BYTES,
    RECIPE_VERSION,
    Attestation,
    Details,
    Entry,
    validate_document,
)
from zoo.record import RECORD_FILE, Record
from zoo.registry import PRETRAINING
from zoo.training.run_directory import check_equal_budget_run


def fill_details(details: Details, record: Record) -> Details:
    """Return `details`, with the unstated fields taken from the weights' record."""
    datasets = _describe_datasets([run.dataset for run in record.training])
    start = "unrecorded weights" if record.unknown_start else "scratch"
    if record.pretraining:
        start = f"{PRETRAINING.get(record.pretraining, record.pretraining)} weights"
    if record.teachers:
        start += f", taught by {' and '.join(dict.fromkeys(teacher.name for teacher in record.teachers))}"
    recorded = {
        "architecture": record.architecture,
        "training_data": f"{datasets} ({record.samples:,} samples), from {start}" if record.samples else None,
        "links": [record.source_url] if record.source_url else [],
        "compute": record.compute if record.samples else None,
        "render_version": (record.training and record.training[-1].render_version) or 1,
    }
    return validate_document(Details, recorded | details.model_dump(exclude_defaults=True), "The entry")


def get_equal_budget(record: Record) -> int:
    """Return the number of training samples, or raise if the weights may not join the track."""
    if not record.from_scratch or len(record.training) != 1:
        raise HandBenchError(
            f"{record.name} was not trained in one run from scratch, with no teacher, as the equal-budget "
            "track requires. Use `hand-bench compare`, with `--set imagenet=false` if the network has a "
            "pretrained backbone."
        )
    return record.samples


def join_equal_budget_track(details: Details, run_directory: Path) -> tuple[Details, Record]:
    """Return the details of an equal-budget row and the run's record. Raise if the run breaks a rule."""
    record = Record.load(run_directory / RECORD_FILE)
    budget = get_equal_budget(record)
    check_equal_budget_run(run_directory)
    details = fill_details(details, record)
    commands = details.commands or [format_track_command(details, budget)]
    track = {"budget": budget, "recipe_version": RECIPE_VERSION, "commands": commands}
    return details.model_copy(update=track), record


def make_entry(
    details: Details, result: Result, samples: dict[str, str], scoring_options: Sequence[str] = ()
) -> Entry:
    """Return the entry for `result`. Of its corrupted results, only the paired drops are stored."""
    defaults = {
        "training_data": _describe_datasets(result.trained_on or ()) or None,
        "in_domain": infer_in_domain(result),
    }
    derived = {
        "commands": [*details.commands, format_scoring_command(details, result, list(scoring_options))],
        "drops": estimate_drops(result) if result.corrupted else {},
        "corruption_version": result.corrupted[0].corruption_version if result.corrupted else None,
        "samples": samples,
        "result": dataclasses.replace(result, corrupted=[]),
    }
    return validate_document(Entry, defaults | details.model_dump(exclude_none=True) | derived, "The entry")


def add_entry(
    board: Path, entry: Entry, *, attestation: Attestation | None = None, overwrite: bool = False
) -> Path:
    """Check `entry` alone and against the other entries on its split, then write it."""
    check_entry(entry, f"{entry.name!r} cannot be entered")
    path, attestation_path = store.get_entry_path(board, entry), store.get_attestation_path(board, entry)
    if attestation_path.exists() and not attestation:
        raise HandBenchError(f"{entry.name!r} is the name of a reproduced entry. Choose another --name.")
    text = entry.to_json()
    if len(text) > MAX_FILE_BYTES:
        raise HandBenchError(f"The entry would exceed the limit of {MAX_FILE_BYTES >> 20} MB.")
    others = []
    for other_path in store.find_files(path.parent):
        with contextlib.suppress(HandBenchError):  # `check` reports another entry's invalid file
            others += [store.load_entry(board, other_path)] if other_path != path else []
    added = store.StoredEntry(path, entry, attestation)
    if conflicts := set(find_conflicts([*others, added])) - set(find_conflicts(others)):
        raise HandBenchError("\n".join(sorted(conflicts)))
    with lock_output_file(path, overwrite):
        if not added.is_public and store.is_project_board(board):
            write_text(path.with_name(".gitignore"), "*\n")
        write_text(path, text)
        if attestation:
            write_text(attestation_path, attestation.to_json())
    return path


def _describe_datasets(names: Sequence[str]) -> str:
    """The synth datasets are the same frames under different schemas, so they get one name."""
    labels = ("synth frames" if name.startswith("synth-") else name for name in names)
    return ", ".join(dict.fromkeys(labels))
