"""The file formats of a submission: a result with its submitter's details, and an attestation."""

import hashlib
import json
import re
import unicodedata
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, field_validator

from hand_bench.data.registry import DATASETS
from hand_bench.errors import HandBenchError, format_validation_error
from hand_bench.evaluation.bootstrap import Estimate
from hand_bench.evaluation.result import Result
from hand_bench.io import stored_json

MAX_FILE_BYTES = 4 * 2**20
MAX_SAMPLES = 4
RECIPE_VERSION = 2
"""The version of the equal-budget track's recipe. Version 1 was not enforced."""


def _validate_line(text: str) -> str:
    text = " ".join(unicodedata.normalize("NFC", text).split())
    for character in text:
        # Several scripts need the two joiners; other invisible characters can only disguise a name.
        if unicodedata.category(character) in ("Cc", "Cf", "Cs") and character not in "\u200c\u200d":
            raise ValueError(f"contains the invisible character U+{ord(character):04X}; remove it")
    if not text.strip("\u200c\u200d "):
        raise ValueError("is empty")
    return text


def validate_url(text: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:[0-9]+)?([/?#][^\s<>\"\\]*)?", text, re.IGNORECASE):
        raise ValueError(f"{text!r} is not a web address; a link starts with https:// and has no spaces")
    return text


Name = Annotated[str, Field(max_length=80), AfterValidator(_validate_line)]
Text = Annotated[str, Field(max_length=300), AfterValidator(_validate_line)]
Command = Annotated[str, Field(max_length=600), AfterValidator(_validate_line)]
Link = Annotated[Text, AfterValidator(validate_url)]
Budget = Annotated[int, Field(ge=1, le=10**12)]


class VersionedDocument(BaseModel):
    """A versioned JSON file of the board."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    format: Literal[1] = 1

    def to_json(self) -> str:
        return stored_json.format_json(self.model_dump(mode="json"), levels=3) + "\n"


class Details(VersionedDocument):
    """The fields that the submitter states. None means that it was not stated."""

    name: Name
    authors: Annotated[list[Name], Field(max_length=50)] = []
    links: Annotated[list[Link], Field(max_length=5)] = []
    training_data: Text | None = None
    compute: Text | None = None
    in_domain: bool | None = None
    """Whether the model was trained on any part of the dataset that it is scored on."""
    scored_gflops: Annotated[float, Field(ge=1e-6, le=1e9)] | None = None
    """The cost of one prediction, for a result that did not measure it."""
    weights: Annotated[str, Field(max_length=200, pattern=r"^hf://[\w.-]+/[\w.-]+(@[\w./-]+)?$")] | None = (
        None
    )
    """The Hub address of the model."""
    commands: Annotated[list[Command], Field(max_length=10)] = []
    """The shell commands that reproduce the result. In an entry, the last one scores the model."""
    architecture: Name | None = None
    budget: Budget | None = None
    """The number of training samples, for a row of the equal-budget track."""
    render_version: Annotated[int, Field(ge=1, le=999)] = 1
    """The version of the rendered frames that a row of that track trained on."""
    recipe_version: Annotated[int, Field(ge=1, le=RECIPE_VERSION)] = 1


class Entry(Details):
    samples: Annotated[dict[str, str], Field(max_length=MAX_SAMPLES)] = {}
    """A few predictions by sample id, as base64 of a PNG."""
    drops: Annotated[dict[Name, Estimate], Field(max_length=20)] = {}
    """The paired loss of score under each corruption, as fractions."""
    corruption_version: int | None = None
    result: Result

    @field_validator("result", mode="wrap")
    @classmethod
    def _read_result(cls, fields: object, _: object) -> Result:
        """A result has a format of its own, which its own reader checks. Checking it twice would be slow."""
        try:
            return fields if isinstance(fields, Result) else Result.from_dict(fields, "it")
        except HandBenchError as error:
            raise ValueError(str(error).rstrip(".")) from error

    @property
    def key(self) -> str:
        """Its relative path under `entries/`, made only of ASCII letters, digits, hyphens and one slash."""
        identity = unicodedata.normalize("NFKC", self.name).casefold()
        suffix = hashlib.sha256(identity.encode()).hexdigest()[:6]  # `Net` and `Net+` have one slug
        return f"{get_board_slug(self.result)}/{slugify(identity) or 'entry'}-{suffix}"

    @property
    def sha256(self) -> str:
        """The hash of the contents, independent of indentation and line endings."""
        # Without defaults, so that a new optional field leaves attestations valid.
        fields = self.model_dump(mode="json", exclude_defaults=True)
        return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()

    @property
    def spent_gflops(self) -> float | None:
        return self.result.scored_gflops or self.scored_gflops


class Attestation(VersionedDocument):
    """A maintainer's record of having run an entry's weights. Pull requests cannot add or change one."""

    entry_sha256: str
    budget: Budget | None = None
    """The number of training samples, for a reproduced row of the equal-budget track."""


def validate_document[S: VersionedDocument](kind: type[S], fields: dict[str, Any], name: object) -> S:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise HandBenchError(f"{name}: {format_validation_error(error)}.") from error


_FORMATS: dict[type[VersionedDocument], stored_json.Format[Any]] = {
    Entry: stored_json.Format(
        Entry, "an entry from `hand-bench leaderboard submit`", max_bytes=MAX_FILE_BYTES
    ),
    Attestation: stored_json.Format(Attestation, "an attestation", max_bytes=MAX_FILE_BYTES),
}


def read_document[S: VersionedDocument](kind: type[S], path: Path) -> S:
    return _FORMATS[kind].load(path)


def slugify(text: str) -> str:
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    return re.sub(r"[^a-z0-9]+", "-", ascii_text)[:48].strip("-")


def get_board_slug(result: Result) -> str:
    benchmark = DATASETS.get(result.dataset)
    parts = (
        result.dataset,
        "" if result.split == "test" else result.split,
        "" if benchmark and benchmark.schema == result.schema else result.schema,
        f"subset-{result.samples}" if result.partial else "",
    )
    return "-".join(filter(None, map(slugify, parts))) or "dataset"
