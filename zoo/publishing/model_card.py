"""A model's record as its card on the Hub."""

from hand_bench.data.registry import DATASETS
from hand_bench.hub import cards
from hand_bench.hub.repository import Repository
from hand_bench.io.markdown import escape_text, format_code_block, format_table
from hand_bench.runtime.terminal import format_percent
from hand_bench.schemas import get_schema, parse_side
from zoo.record import UNRECORDED, Record, Teacher
from zoo.registry import PRETRAINING, get_architecture

_USAGE = """```python
import zoo

model = zoo.get("{address}")
mask = zoo.predict(model, "photo.jpg")  # a class id for each pixel
hands = zoo.HandParser(model)("photo.jpg").hands  # each with its side, box and fingers
```"""


def build_model_card(record: Record, repository: Repository) -> bytes:
    """The README.md of `repository`. All that it says about the weights comes from their record."""
    blocks = [
        f"# {escape_text(record.name)}",
        f"A {escape_text(record.architecture)} model for hand parsing, for use with the hand-bench package.",
        _USAGE.format(address=repository),
    ]
    if get_architecture(record.architecture).registered:
        blocks.append(
            f"The architecture is not part of hand-bench. First import its author's code that registers "
            f"{escape_text(record.architecture)}. This repository holds no code."
        )
    blocks += [
        *("## Scores", *(_format_scores(record) or ["None were recorded."])),
        *("## Limits", "\n".join(f"- {escape_text(limit)}" for limit in _list_limits(record))),
        *("## Training", *_format_training(record)),
        *cards.format_classes(get_schema(record.schema)),
        *(
            "## Checksum",
            "The SHA-256 of the weights, which is checked on loading:",
            format_code_block(record.sha256),
        ),
    ]
    return cards.build_card(
        blocks, record.licence, library_name="hand-bench", pipeline_tag="image-segmentation"
    )


def _format_scores(record: Record) -> list[str]:
    tables = {
        ("Scored on", "mIoU (%)"): [(name, format_percent(miou)) for name, miou in record.scores.items()],
        ("On real photographs", "%"): [(name, f"{value:.1f}") for name, value in record.photo_scores.items()],
    }
    return [format_table(headers, rows, numbers={1}) for headers, rows in tables.items() if rows]


def _list_limits(record: Record) -> list[str]:
    limits = list(record.limits)
    entries = [DATASETS.get(name) for name in _list_training_datasets(record)]
    if entries and all(entry and entry.photographs is False for entry in entries):
        limits.append("Its hand labels were all rendered. Expect lower accuracy on real photographs.")
    if side := record.resolution:
        limits.append(
            f"It detects hands in a copy of the image that has the area of {side} x {side} pixels, so it "
            "can miss hands that are very small in the frame."
        )
    if any(map(parse_side, get_schema(record.schema).names)):
        limits.append("Left and right are the person's own. In a mirrored image they come out swapped.")
    return [*limits, "The scores hold for the data named above. Measure it on your own images too."]


def _list_training_datasets(record: Record) -> list[str]:
    """What the weights and their teachers were trained on, apart from a backbone's pretraining."""
    teacher_datasets = [name for teacher in record.teachers for name in teacher.trained_on or [UNRECORDED]]
    names = [*(run.dataset for run in record.training), *teacher_datasets]
    return [name for name in dict.fromkeys(names) if name not in PRETRAINING]


def _describe_teacher(teacher: Teacher) -> str:
    datasets = [PRETRAINING.get(name, name) for name in teacher.trained_on or ["data that is not recorded"]]
    return (
        f"It learnt to predict the features of {escape_text(teacher.name)}, which was trained on "
        f"{escape_text(', '.join(datasets))}."
    )


def _format_training(record: Record) -> list[str]:
    if not record.training:
        return ["What these weights were trained on is not recorded."]
    names = list(dict.fromkeys(run.dataset for run in record.training))
    data = record.pretraining and PRETRAINING.get(record.pretraining, record.pretraining)
    start = f"weights pretrained on {escape_text(data)}" if data else "random weights"
    if record.unknown_start:
        start = "weights whose own training is not recorded"
    return [
        f"It started from {start}, and was trained on {escape_text(', '.join(names))}: "
        f"{record.samples:,} samples in {escape_text(record.compute)}.",
        *dict.fromkeys(map(_describe_teacher, record.teachers)),
        format_code_block(*(run.command for run in record.training)),
        *(
            escape_text(terms)
            for name in _list_training_datasets(record)
            if name in DATASETS and (terms := DATASETS[name].terms)
        ),
    ]
