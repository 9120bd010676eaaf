"""From the arguments of `report` to results: files are read, and models are evaluated."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hand_bench.errors import HandBenchError
from hand_bench.evaluation.result import Result
from hand_bench.runtime.terminal import stderr
from hand_bench.schemas import SCHEMAS
from leaderboard.report.comparison import NamedResult, attach_corrupted, check_comparable


def collect_results(arguments: Sequence[str], dataset: str | None, **options: Any) -> list[NamedResult]:
    """A result for each row. Models are evaluated with `options`, on the frames of the first result file."""
    files = {each: Result.load(Path(each).expanduser()) for each in arguments if _is_result_file(each)}
    clean_files = [NamedResult(each, each, result) for each, result in files.items() if not result.corruption]
    check_comparable(clean_files)  # before any model runs
    for each, result in files.items():
        if dataset and dataset.casefold() != result.dataset.casefold():
            raise HandBenchError(f"{each} was scored on {result.dataset}, but --dataset is {dataset}.")
    if first := next(iter(files.values()), None):
        dataset = first.dataset
        options |= {"split": first.split, "partial": first.partial}
        options["schema"] = options.get("schema") or SCHEMAS.get(first.schema)
    results = dict(files)
    for each in arguments:
        results[each] = results.get(each) or _evaluate_model(each, dataset or "synth-finger", options)
    rows = attach_corrupted(
        [NamedResult(_get_name(each, results[each]), each, results[each]) for each in arguments]
    )
    name_counts = Counter(row.name for row in rows)
    return [
        row._replace(name=f"{row.name} ({row.source})")
        if name_counts[row.name] > 1 and row.source in files
        else row
        for row in rows
    ]


def _is_result_file(argument: str) -> bool:
    path = Path(argument).expanduser()
    return path.suffix.lower() == ".json" or (path.is_file() and path.suffix.lower() != ".onnx")


def _get_name(argument: str, result: Result) -> str:
    path = Path(argument)
    # An exported file's record has the name of its source.
    name = path.name if path.suffix.lower() == ".onnx" else result.model or path.stem
    return name + ", refined" * result.refine


def _evaluate_model(name: str, dataset: str, options: dict[str, Any]) -> Result:
    import hand_bench
    from zoo.factory import load_trained_model

    model = load_trained_model(name)
    model.move_to(None)
    stderr.print(f"Scoring {name} on {dataset}. `hand-bench evaluate --out` would keep its result.")
    return hand_bench.evaluate(model, dataset, **options)
