"""The validation of entries. `Result` has already recomputed every score from the counts on reading."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from hand_bench.data.registry import get_dataset_entry
from hand_bench.errors import HandBenchError
from hand_bench.evaluation.comparable import get_scored_split
from hand_bench.evaluation.result import Result
from leaderboard.submissions import store
from leaderboard.submissions.entry import Entry
from leaderboard.submissions.ground_truth import BuiltInGroundTruth, find_ground_truth, get_benchmark
from leaderboard.submissions.samples import check_samples
from leaderboard.submissions.store import StoredEntry
from zoo.registry import PRETRAINING

MAX_FRAMES = 50_000
MAX_MIOU, MAX_EXACT_FRACTION = 0.99, 0.1
"""On full masks, a higher mIoU or a larger fraction of pixel-exact frames means copied ground truth."""
_MAX_POINTS_ALL_CORRECT = 100_000
_IPN_HAND_FAMILIES = {"ipn", "vera"}


def check_board(board: Path) -> list[StoredEntry]:
    """Return every entry of a board, or raise one error that lists all validation errors."""
    if not board.is_dir():
        raise HandBenchError(
            f"{board} is not a directory. Give the directory that contains {store.ENTRIES}/."
        )
    entries, errors = [], []
    for path in store.find_files(board / store.ENTRIES):
        try:
            stored = store.load_entry(board, path)
            check_entry(stored.entry, path)
            entries.append(stored)
        except HandBenchError as error:
            errors.append(str(error))
    for path in store.find_files(board / store.REPRODUCED):
        if not (board / store.ENTRIES / path.relative_to(board / store.REPRODUCED)).exists():
            errors.append(f"{path} attests a missing entry. Restore the entry, or remove this too.")
    errors += find_conflicts(entries)
    if errors:
        raise HandBenchError("\n".join(errors))
    return entries


def check_entry(entry: Entry, name: object) -> None:
    result = entry.result
    try:
        _check_protocol(result)
        _check_not_ground_truth(result)
        ground_truth = find_ground_truth(result)
        if ground_truth:
            _check_against_ground_truth(result, ground_truth)
        check_samples(entry, ground_truth)
        is_denied = entry.in_domain is False or (entry.in_domain is None and get_benchmark(result.dataset))
        if is_denied and infer_in_domain(result):
            raise HandBenchError(
                f"its weights' record shows training on {result.dataset}, so it is in-domain."
            )
        if entry.scored_gflops and result.scored_gflops:
            raise HandBenchError("its cost was measured, so leave out --scored-gflops.")
    except HandBenchError as error:
        raise HandBenchError(f"{name}: {error}") from error


def infer_in_domain(result: Result) -> bool | None:
    """Return whether the weights' record shows training on the scored dataset, or None if unknown."""
    names = [name for name in result.trained_on or () if name not in PRETRAINING]
    scored = get_benchmark(result.dataset)
    if scored is None or not names:
        return True if result.dataset in set(names) - {"folder", "custom"} else None
    families = {benchmark and benchmark.family for benchmark in map(get_benchmark, names)}
    if scored.family in families:
        return True
    may_overlap = scored.family in _IPN_HAND_FAMILIES and families & _IPN_HAND_FAMILIES
    return None if None in families or may_overlap else False


def merge_with_installed(own: Sequence[StoredEntry]) -> list[StoredEntry]:
    """Return a user's entries and the shipped ones. A user's entry replaces a shipped one of its name."""
    shipped = {stored.entry.key: stored for stored in store.load_installed_entries()}
    shipped_entries = [stored.entry for stored in shipped.values()]
    local = {each.entry.key: replace(each, local=True) for each in own if each.entry not in shipped_entries}
    entries = list((shipped | local).values())
    digests = {entry.result.digest for entry in shipped_entries}
    shared = [stored for stored in entries if stored.entry.result.digest in digests]
    if errors := list(find_conflicts(shared, allow_duplicates=True)):
        raise HandBenchError("\n".join(errors))
    return entries


def find_conflicts(entries: Iterable[StoredEntry], *, allow_duplicates: bool = False) -> Iterator[str]:
    """Yield an error for each entry that repeats another's counts, or has its digest but other labels."""
    first_by_split: dict[object, tuple[Path, object]] = {}
    predictions: dict[object, StoredEntry] = {}
    # Reproduced entries go first, so that a conflict is reported for the self-reported one.
    for stored in sorted(entries, key=lambda stored: stored.attestation is None):
        result = stored.entry.result
        counts, class_names = result.image_counts, [score.name for score in result.per_class]
        labels = result.per_image.ids, class_names, _hash_counts(counts[:, 1])
        first, expected = first_by_split.setdefault(get_scored_split(result), (stored.path, labels))
        if labels != expected:
            yield (
                f"{stored.path} has the digest of {first}, but other ids or true pixel counts. "
                "One of them was edited; score it again."
            )
        duplicate = predictions.setdefault((get_scored_split(result), _hash_counts(counts)), stored)
        # Two reproduced runs can agree, such as by finding no hand at all.
        is_other_run = stored.attestation and _get_run_key(duplicate.entry.result) != _get_run_key(result)
        if duplicate is not stored and not (is_other_run or allow_duplicates):
            yield f"{stored.path} is a duplicate of {duplicate.path}: the counts of every image are the same."


def _get_run_key(result: Result) -> tuple[str | None, bool]:
    return result.weights_sha256, result.refine


def _check_protocol(result: Result) -> None:
    if result.samples > MAX_FRAMES:
        raise HandBenchError(f"it has {result.samples:,} samples, above the limit of {MAX_FRAMES:,}.")
    names = [result.dataset, result.split, result.schema, *result.versions, *result.versions.values()]
    for text in (*names, *(score.name for score in result.per_class), *result.per_image.ids):
        if not text.isprintable() or len(text) > 300:
            raise HandBenchError(f"its result contains {text[:40]!r}, which is too long or not printable.")
    if result.corruption:
        raise HandBenchError(
            f"it was scored on frames with the corruption {result.corruption!r}, so it does not rank. Submit "
            "the result of `evaluate --corrupt all`, which has the clean score and each drop."
        )
    if result.scored_training_frames:
        raise HandBenchError("it was scored on frames that the model trained on.")
    if result.model_labelled_truth:
        raise HandBenchError("it was scored against model-labelled masks, which nobody checked.")
    if result.dataset != "custom":
        get_dataset_entry(result.dataset)
    benchmark = get_benchmark(result.dataset)
    if benchmark is None:
        return
    if result.at_points != benchmark.at_points:
        kind = "at labelled points" if benchmark.at_points else "on full masks"
        raise HandBenchError(f"{result.dataset} is scored {kind}, but its result says otherwise.")
    if result.split != "test":
        raise HandBenchError(f"it was scored on the {result.split!r} split. Only 'test' is ranked.")
    if result.dataset_version != benchmark.version:
        raise HandBenchError(
            f"it was scored on version {result.dataset_version} of {result.dataset}, but this "
            f"hand-bench has version {benchmark.version}. Score it again with the latest release."
        )
    size = benchmark.splits["test"]
    if size and (result.samples > size or result.partial != (result.samples < size)):
        raise HandBenchError(
            f"it has {result.samples:,} of the {size:,} samples of {result.dataset}, but says that it is "
            f"{'partial' if result.partial else 'whole'}. A partial run cannot join a full board."
        )
    if result.partial and benchmark.built_in:
        raise HandBenchError(f"it is a partial run. Score all {size:,} samples of {result.dataset}.")


def _check_not_ground_truth(result: Result) -> None:
    hits, true, _ = result.image_counts.transpose(1, 0, 2)
    if result.at_points and (result.miou < 1 or true.sum() <= _MAX_POINTS_ALL_CORRECT):
        return
    is_exact = (hits == true).all(1)[(true > 0).sum(1) > 1]  # a frame of one class is easy to get exact
    if result.miou > MAX_MIOU or is_exact.sum() > MAX_EXACT_FRACTION * len(is_exact):
        raise HandBenchError(
            f"its predictions are the ground truth or a copy of it: mIoU is {100 * result.miou:.2f}, and "
            f"{is_exact.sum():,} frames match at every pixel. Score the masks that your model predicted."
        )


def _check_against_ground_truth(result: Result, ground_truth: BuiltInGroundTruth) -> None:
    hint = "Score it again with the latest release."
    digest, pixels = ground_truth.digest_and_pixels
    if result.digest != digest:
        raise HandBenchError(f"its digest is not that of the test masks of {result.dataset}. {hint}")
    if result.image_digest and result.image_digest != ground_truth.image_digest:
        raise HandBenchError(f"its image digest is not that of the test images of {result.dataset}. {hint}")
    if result.per_image.ids != ground_truth.ids:
        raise HandBenchError(f"its ids are not those of the test split of {result.dataset}. {hint}")
    stated = result.image_counts[:, 1]
    if not np.array_equal(stated, pixels):
        image, label = np.argwhere(stated != pixels)[0]
        raise HandBenchError(
            f"it counts {stated[image, label]:,} true pixels of {ground_truth.schema.names[label]} in "
            f"{ground_truth.ids[image]}, but the split has {pixels[image, label]:,}; was it edited?"
        )


def _hash_counts(counts: np.ndarray) -> bytes:
    return hashlib.sha256(counts.astype(np.uint32).tobytes()).digest()
