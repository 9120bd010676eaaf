"""`hand-bench.json`: what a dataset repository says about its Parquet files."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hand_bench.io.stored_json import Format

MANIFEST_FILE = "hand-bench.json"

_Word = Annotated[str, Field(pattern=r"^[A-Za-z0-9_]+$")]
_Shard = Annotated[str, Field(pattern=r"^data/[\w-]+\.parquet$")]


class StoredSplit(BaseModel):
    samples: int
    size: int
    """The number of samples in a whole copy."""
    files: Annotated[dict[_Shard, str], Field(min_length=1)]
    """The SHA-256 of each file, in the order of the rows."""
    shared_scene_count: int = 0


class Manifest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    format: Literal[1] = 1
    dataset: str
    version: int
    classes: dict[str, Any]
    """The schema."""
    splits: Annotated[dict[_Word, StoredSplit], Field(min_length=1)]
    at_points: bool = False


MANIFEST = Format(Manifest, "a dataset's manifest")
