"""The record that is stored beside a set of weights, as `config.json`."""

import dataclasses
import re
import shlex
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from hand_bench.io import stored_json

RECORD_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
FRAMES_FILE = "trained_frames.txt"
FINGERPRINTS_FILE = "trained_fingerprints.txt"
MODEL_FILES = (RECORD_FILE, WEIGHTS_FILE, FRAMES_FILE, FINGERPRINTS_FILE)
UNRECORDED = "unrecorded"
"""The dataset name that stands for training which no record describes, such as a user's own loop."""

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True, config=_CONFIG, kw_only=True)
class Teacher:
    """The weights whose features a run learnt to predict."""

    name: str
    sha256: str
    trained_on: list[str] | None


@dataclass(frozen=True, config=_CONFIG, kw_only=True)
class Training:
    """One of the runs that led to these weights."""

    command: str
    dataset: str
    samples: int
    minutes: float
    hardware: str
    precision: str | None = None
    """The type that the forward pass ran in, such as "bfloat16". Format 1 did not record it."""
    parent_sha256: str | None = None
    """The hash of the weights file that the run started from. A name in `command` can be reused."""
    render_version: int | None = None
    """The version of the stream of rendered frames, if the run trained on it."""
    teacher: Teacher | None = None


@dataclass(frozen=True, config=_CONFIG, kw_only=True)
class HubCopy:
    """Where one of the zoo's weight sets is published."""

    repository: str
    commit: str


@dataclass(frozen=True, config=_CONFIG, kw_only=True)
class Record:
    """What a set of weights is, how it was trained and how well it scores."""

    format: Literal[2] = 2
    name: str
    architecture: str
    options: dict[str, Any]
    schema: dict[str, Any]
    sha256: str = ""
    """The hash of the weights file."""
    state_sha256: str = ""
    """The hash of the tensors once loaded, which tells whether they have changed since."""
    resolution: Annotated[int, Field(ge=32, le=4096)] | None = None
    """The working resolution: an image is scaled to the area of a square of this side."""
    zoom: Annotated[int, Field(ge=32, le=4096)] | None = None
    """The side of the hand crops that the weights were trained on, if they were."""
    pretraining: str | None = None
    """The dataset that the backbone was trained on before the first run, such as "imagenet"."""
    unknown_start: bool = False
    """Whether training began from weights whose own training is not recorded."""
    training: list[Training] = Field(default_factory=list)
    licence: str | None = None
    scores: dict[str, float] = Field(default_factory=dict)
    """mIoU as a fraction, by the name of what was scored."""
    photo_scores: dict[str, Annotated[float, Field(ge=0, le=100)]] = Field(default_factory=dict)
    """Percentages measured on sets of real images, by the name of the measure."""
    limits: list[str] = Field(default_factory=list)
    """Sentences about where these weights are known to fail, for their card on the Hub."""
    hub: HubCopy | None = None
    source_url: str | None = None
    """The download URL of a third party's weights, which we do not redistribute."""
    signature: list[float] | None = None
    """For a registered architecture, projections of its logits on a fixed input, to detect changed code."""

    @property
    def trained_on(self) -> list[str] | None:
        """Every dataset that the weights or their teachers have seen, or None if no run is recorded.

        The list includes `UNRECORDED` if part of the history is unknown.
        """
        if not self.training:
            return None
        start = [UNRECORDED if self.unknown_start else None, self.pretraining]
        taught = [dataset for teacher in self.teachers for dataset in teacher.trained_on or [UNRECORDED]]
        return list(dict.fromkeys(filter(None, [*start, *taught, *(run.dataset for run in self.training)])))

    @property
    def teachers(self) -> list[Teacher]:
        """The teacher of each run that had one."""
        return [run.teacher for run in self.training if run.teacher]

    @property
    def from_scratch(self) -> bool:
        """Whether the first run began from random weights, and no run had a teacher."""
        return self.pretraining is None and not self.unknown_start and not self.teachers

    @property
    def samples(self) -> int:
        """The number of training samples, over all runs."""
        return sum(run.samples for run in self.training)

    @property
    def compute(self) -> str:
        """The training time, such as "95 min on 2 CPU cores"."""
        minutes: dict[str, float] = {}
        for run in self.training:
            minutes[run.hardware] = minutes.get(run.hardware, 0) + run.minutes
        return " + ".join(
            UNRECORDED if hardware == UNRECORDED else f"{total:.{int(total < 10)}f} min on {hardware}"
            for hardware, total in minutes.items()
        )

    def replace(self, **changes: Any) -> "Record":
        """A copy with some fields changed, such as `record.replace(licence="mit")`."""
        return dataclasses.replace(self, **changes)

    def redact_paths(self) -> "Record":
        """A copy to publish, in whose commands each path is cut to its last component."""
        runs = [dataclasses.replace(run, command=_redact_command(run.command)) for run in self.training]
        return self.replace(training=runs)

    def to_json(self) -> str:
        """The contents of `config.json`."""
        fields = dataclasses.asdict(self)
        for key in ("source_url", "signature"):  # few records have these
            if fields[key] is None:
                del fields[key]
        return stored_json.format_json(fields, levels=2) + "\n"

    @classmethod
    def from_json(cls, text: str | bytes, name: object) -> "Record":
        """Read the contents of a `config.json` of any format. Messages call it `name`."""
        return _FORMAT.loads(text, name)

    @classmethod
    def load(cls, path: Path) -> "Record":
        """Read the `config.json` at `path`."""
        return _FORMAT.load(path)


def _redact_command(command: str) -> str:
    try:
        arguments = shlex.split(command)
    except ValueError:
        arguments = command.split()
    return shlex.join(
        f"./{PureWindowsPath(argument).name}"  # it splits on both separators
        if re.search(r"[/\\]", argument) and not argument.startswith(("hf://", "scripts/"))
        else argument
        for argument in arguments
    )


def _upgrade_format_1(fields: stored_json.Fields) -> stored_json.Fields:
    """Format 1 had one flag, `imagenet`, for every pretrained backbone."""
    dataset = "lvd-142m" if fields["architecture"] == "dinov2-s" else "imagenet"
    pretraining = dataset if fields.pop("imagenet", False) else None
    return fields | {"pretraining": pretraining}


_FORMAT = stored_json.Format(
    Record, "a model's record", version=2, upgrades={1: _upgrade_format_1}, max_bytes=2**20
)
