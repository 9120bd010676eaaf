"""Running a model's weights, which is the only way to make a reproduced entry."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import hand_bench
from hand_bench.data.registry import DATASETS
from hand_bench.errors import HandBenchError, make_unknown_name_error
from hand_bench.evaluation.evaluate import ScoredFrame
from hand_bench.runtime.distributed import select_device
from hand_bench.schemas import get_schema
from leaderboard.submissions.entry import Attestation, Details, Entry
from leaderboard.submissions.ground_truth import get_benchmark, load_ground_truth
from leaderboard.submissions.samples import encode_sample
from leaderboard.submissions.submit import add_entry, fill_details, make_entry
from zoo import pretrained
from zoo.factory import load_trained_model


def reproduce_entry(
    model_name: str, dataset: str, details: Details, *, device: str | None, **options: Any
) -> tuple[Entry, Attestation]:
    """Evaluate a model on a dataset's test split, and return the entry and its attestation."""
    model, benchmark = load_trained_model(model_name), get_benchmark(dataset)
    samples: dict[str, str] = {}
    details = fill_details(details, model.current_record())
    shown = load_ground_truth(dataset, benchmark.schema).shown if benchmark and benchmark.built_in else {}

    def store_sample(frame: ScoredFrame) -> None:
        if frame.id in shown:
            samples.setdefault(frame.id, encode_sample(frame.prediction))

    options |= {"device": select_device(device), "on_frame": store_sample}
    entry = make_entry(details, hand_bench.evaluate(model, dataset, **options), dict(sorted(samples.items())))
    return entry, Attestation(entry_sha256=entry.sha256, budget=entry.budget)


def refresh_entries(
    board: Path,
    weight_names: Sequence[str],
    datasets: Sequence[str],
    roots: Mapping[str, str],
    corrupt: bool = False,
    device: str | None = None,
) -> Iterator[Entry]:
    """Replace the entries of the zoo's weight sets, in each setting, on every dataset that they fit.

    `weight_names` defaults to all sets, and `datasets` to the built-in ones and the families in `roots`.
    With `corrupt`, each model's ranked setting is also scored under every corruption.
    """
    families = [each.family for each in DATASETS.values() if each.benchmark and each.takes_root]
    for family in roots.keys() - families:
        raise make_unknown_name_error("dataset family", family, dict.fromkeys(families))
    for dataset in datasets:
        if not get_benchmark(dataset):
            raise HandBenchError(f"{dataset} is not a benchmark dataset. `hand-bench datasets` lists them.")
    datasets = datasets or [name for name, each in DATASETS.items() if each.built_in or each.family in roots]
    weight_names = weight_names or list(pretrained.load_weight_records(third_party=True))
    for record in [pretrained.find_weight_set(name)[0] for name in weight_names]:
        # fasthand has one setting, since its estimator always follows its detector.
        settings = (False, True) if record.zoom and record.architecture != "fasthand" else (False,)
        schema = get_schema(record.schema)
        for dataset, benchmark in ((name, DATASETS[name]) for name in datasets):
            for refine in settings if benchmark.schema in (schema.name, *schema.merges) else ():
                entry, attestation = reproduce_entry(
                    record.name,
                    dataset,
                    Details(name=record.name + ", refined" * refine),
                    device=device,
                    root=roots.get(benchmark.family),
                    partial=benchmark.takes_root,
                    refine=refine,
                    corrupt="all" if corrupt and refine == settings[-1] else None,
                )
                add_entry(board, entry, attestation=attestation, overwrite=True)
                yield entry
