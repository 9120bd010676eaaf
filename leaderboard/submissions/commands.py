"""The shell commands that an entry stores, so that its page can show how to reproduce it."""

import shlex

from hand_bench.data.registry import HUB_PREFIX
from hand_bench.evaluation.result import Result
from hand_bench.schemas import SCHEMAS
from leaderboard.submissions.entry import Details
from leaderboard.submissions.ground_truth import get_benchmark
from zoo.pretrained import load_weight_records
from zoo.registry import BUILT_IN
from zoo.training.recipes import RECIPES


def load_shipped_names(third_party: bool = True) -> dict[str | None, str]:
    """Return the name of each of the zoo's weight sets, by SHA-256."""
    return {record.sha256: name for name, record in load_weight_records(third_party=third_party).items()}


def get_dataset_options(result: Result) -> list[str]:
    """Return the dataset's name and the options that select the frames of `result`."""
    benchmark = get_benchmark(result.dataset)
    if benchmark:
        schema = ["--schema", result.schema] * (result.schema != benchmark.schema)
        return [result.dataset, *schema, *["--root", "subset", "--partial"] * result.partial]
    split = ["--split", result.split] * (result.split != "test")
    if result.dataset.startswith(HUB_PREFIX):
        return [result.dataset, *split]
    schema = ["--schema", result.schema if result.schema in SCHEMAS else "schema.json"]
    return ["folder", *split, "--root", "data", *schema]


def format_scoring_command(details: Details, result: Result, options: list[str]) -> str:
    """Return the `evaluate` or `score` command that gives `result`, with `options` appended."""
    words = ["score", "predictions"]
    if result.weights_sha256:
        model = load_shipped_names().get(result.weights_sha256) or details.weights or "./weights"
        words = ["evaluate", model, *_get_plugin_options(details), *["--refine"] * result.refine]
        words += ["--corrupt", "all"] * bool(result.corrupted)
    return shlex.join(["hand-bench", *words, "--dataset", *get_dataset_options(result), *options])


def format_track_command(details: Details, budget: int) -> str:
    """Return the command that trains an equal-budget run of `budget` samples into ./weights."""
    steps = max(budget // (RECIPES["default"].batch_size + RECIPES["default"].zoom_batch_size), 1)
    model = shlex.join([str(details.architecture), *_get_plugin_options(details)])
    options = f"--dataset synth-finger --recipe default --steps {steps} --set imagenet=false"
    return f"hand-bench train {model} {options} --out ./weights"


def _get_plugin_options(details: Details) -> list[str]:
    return ["--plugin", "plugin.py"] if details.architecture not in (None, *BUILT_IN) else []
