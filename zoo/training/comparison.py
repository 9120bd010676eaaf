"""Several models or ablations, trained and scored under one budget."""

import functools
import itertools
import re
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import datasets

from hand_bench.data.registry import DatasetOptions
from hand_bench.errors import HandBenchError
from hand_bench.evaluation.evaluate import evaluate
from hand_bench.evaluation.ground_truth import load_ground_truth
from hand_bench.evaluation.result import Result
from hand_bench.runtime.distributed import (
    join_process_group,
    log_on_rank_zero,
    run_on_rank_zero,
    select_device,
)
from zoo.record import RECORD_FILE, Record, Training
from zoo.training.plan import Plan, make_plan
from zoo.training.sources.training_data import open_dataset
from zoo.training.train import train

RESULT_FILE = "result.json"
SCORES = ("miou", "hand_miou", "mean_accuracy")


class Variant(NamedTuple):
    """An architecture with its own changes to the recipe and to its options."""

    architecture: str
    settings: Mapping[str, Any]

    @property
    def name(self) -> str:
        changes = ",".join(f"{key}={str(value).lower()}" for key, value in self.settings.items())
        return f"{self.architecture}:{changes}" if changes else self.architecture

    @property
    def directory_name(self) -> str:
        return re.sub(r"[^\w=.+-]", "_", self.name)


class ScoredRun(NamedTuple):
    seed: int
    directory: Path
    training: Training
    result: Result


def compare(
    variants: Sequence[Variant],
    dataset: str,
    out: Path,
    *,
    settings: Mapping[str, Any],
    seeds: Sequence[int],
    init_from: Path | None,
    score_split: str,
    options: DatasetOptions,
    validations: int,
    device: str | None,
    **training: Any,
) -> dict[str, list[ScoredRun]]:
    """Train and score each variant with each seed. Return the runs by the variant's name.

    Each run has a directory in `out`, with its result, and a finished one is not trained again. `init_from`
    is an earlier comparison's `out`, whose runs initialize those of the same names. Without `recipe`, each
    architecture has its own default. Other keywords go to `zoo.train`.
    """
    if len({variant.directory_name for variant in variants}) < len(variants):
        raise HandBenchError("A model is listed twice. To train it with several seeds, pass --seeds.")
    jobs, plans = [], []  # all are validated before any trains
    for seed, variant in itertools.product(seeds, variants):
        # The first seed has the plain name, so that a later comparison with more seeds reuses its run.
        name = variant.directory_name + f"_seed={seed}" * (seed != seeds[0])
        init = init_from and init_from / (name if (init_from / name).is_dir() else variant.directory_name)
        if init and not init.is_dir():
            raise HandBenchError(f"{init_from} has no run named {variant.directory_name} to start from.")
        arguments: dict[str, Any] = {key: training.get(key) for key in ("recipe", "steps", "minutes")}
        arguments |= {"settings": {**settings, **variant.settings}, "seed": seed}
        parent = Record.load(init / RECORD_FILE) if init else None
        plans.append(make_plan(variant.architecture, **arguments, parent=parent)[0])
        jobs.append((variant, seed, out / name, training | arguments | vars(options) | {"init": init}))
    scored: str | datasets.Dataset = dataset
    if score_split == "val":
        scored, validations = _load_validation_frames(dataset, options, plans), max(validations, 1)
    ground_truth = load_ground_truth(scored, score_split, options, allow_model_labelled=False).dataset

    runs: dict[str, list[ScoredRun]] = {variant.name: [] for variant in variants}
    with join_process_group(select_device(device)):
        for number, (variant, seed, path, arguments) in enumerate(jobs, 1):
            log_on_rank_zero(f"{variant.name}, seed {seed} ({number} of {len(jobs)})")
            arguments |= {"validations": validations, "device": device}
            model = train(variant.architecture, dataset, path, **arguments)
            result = evaluate(model, ground_truth, device=select_device(device), distributed=True)
            run_on_rank_zero(functools.partial(result.save, path / RESULT_FILE))
            runs[variant.name].append(ScoredRun(seed, path, model.current_record().training[-1], result))
    return runs


def summarize_runs(runs: Sequence[ScoredRun]) -> dict[str, Any]:
    """One variant's mean over its seeds, with each score's sample standard deviation under `NAME_std`."""
    rows = [
        {"seed": run.seed, "folder": str(run.directory)} | {key: getattr(run.result, key) for key in SCORES}
        for run in runs
    ]
    fields: dict[str, Any] = {
        "samples": round(statistics.mean(run.training.samples for run in runs)),
        "minutes": statistics.mean(run.training.minutes for run in runs),
    }
    for score in SCORES:
        values: list[Any] = [run[score] for run in rows if run[score] is not None]
        fields[score] = statistics.mean(values) if values else None
        fields[f"{score}_std"] = statistics.stdev(values) if len(values) > 1 else None
    return fields | {"params": runs[0].result.params, "gflops": runs[0].result.gflops, "runs": rows}


def _load_validation_frames(dataset: str, options: DatasetOptions, plans: Sequence[Plan]) -> datasets.Dataset:
    """The dataset's `val` split or, as most have none, the frames that every run holds out."""
    fractions = {plan.recipe.hold_out for plan in plans}
    if len(fractions) > 1:
        raise HandBenchError("With --split val, every model needs the same hold_out.")
    data = open_dataset(dataset, "train", options).split(fractions.pop())
    if data.load_validation is None or data.validation_split != "val":
        hint = (
            "Add frames with hands from another video" if data.load_validation else "Pass --set hold_out=0.1"
        )
        raise HandBenchError(f"{dataset} has no val split, and no frames are held out. {hint}.")
    return data.load_validation()
