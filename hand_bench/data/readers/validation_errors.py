"""The validation issues of a dataset, collected in one pass and reported together."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.runtime.threads import thread_map


class ValidationIssue(NamedTuple):
    cause: str
    file: str | None = None
    """Given where many files may share the cause, which is then reported once."""


class DatasetValidationError(HandBenchError):
    def __init__(self, issues: Iterable[ValidationIssue]) -> None:
        self.issues = list(issues)
        super().__init__(self.issues)

    def __str__(self) -> str:
        return self.format_report(max_count=20)

    def format_report(self, max_count: int | None = None) -> str:
        files: dict[str, list[str]] = {}
        for issue in self.issues:
            files.setdefault(issue.cause, []).extend([issue.file] if issue.file else [])
        lines = [
            f"{format_truncated_list(names, max_count or len(names))}: {cause}" if names else cause
            for cause, names in files.items()
        ]
        if len(lines) == 1:
            return lines[0]
        listed = "".join(f"\n- {line}" for line in lines[:max_count])
        rest = "\n`hand-bench prepare` lists the rest." if max_count and len(lines) > max_count else ""
        return f"{len(lines):,} issues:{listed}{rest}"


def map_collecting_issues[T, R](
    function: Callable[[T], R], items: Sequence[T], issues: list[ValidationIssue]
) -> Iterator[R]:
    """Yield `function` of each item, computed on threads. An item that fails adds to `issues` instead."""

    def call_function(item: T) -> R | HandBenchError:
        try:
            return function(item)
        except HandBenchError as error:
            return error.with_traceback(None)

    for outcome in thread_map(call_function, items):
        if isinstance(outcome, HandBenchError):
            issues += getattr(outcome, "issues", [ValidationIssue(str(outcome))])
        else:
            yield outcome
