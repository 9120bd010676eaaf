"""The config file in which `prepare` persists its options, so that other commands need none."""

import os
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from hand_bench.io.files import compute_sha256, get_cache_directory, lock_path, write_text
from hand_bench.io.masks import MaskReading
from hand_bench.io.stored_json import Format, parse_json

CONFIG_FILE = "prepared.json"


class RootSettings(BaseModel):
    """The options that a directory or zip was prepared with."""

    classes: dict[str, Any] | None = None
    """The schema."""
    masks: MaskReading | None = None
    labels: dict[str, str] | None = None
    default_split: bool = False
    split_by_names: bool = False
    """It was prepared by release 0.2 or earlier, and keeps that release's default split."""


class PreparedSettings(BaseModel):
    format: int = 1
    roots: dict[str, str] = {}
    """For each dataset family, the root that was prepared last."""
    settings: dict[str, RootSettings] = {}
    """By a hash of the root."""

    def get_root_settings(self, root: str | None) -> RootSettings:
        return self.settings.get(_hash_root(root or ""), RootSettings())


def load_prepared_settings() -> PreparedSettings:
    path = get_cache_directory() / CONFIG_FILE
    if path.exists():
        return Format(PreparedSettings, "the settings of `prepare`").load(path)
    return _migrate_release_0_2(path.with_suffix(""))


def save_prepared_settings(family: str, root: str, settings: RootSettings) -> None:
    path = get_cache_directory() / CONFIG_FILE
    with lock_path(path, wait=True):
        prepared = load_prepared_settings()
        prepared.roots[family], prepared.settings[_hash_root(root)] = root, settings
        write_text(path, prepared.model_dump_json(indent=1))


def _migrate_release_0_2(directory: Path) -> PreparedSettings:
    """Read FAMILY.json, masks-1-HASH.json and schema-1-HASH.json."""
    roots, settings = {}, dict[str, dict[str, Any]]()
    for path in directory.glob("*.json"):
        fields = parse_json(path.read_bytes(), path)
        kind, _, key = path.stem.partition("-1-")
        if not key:
            roots[kind], key = fields["root"], _hash_root(fields["root"])
        stored = settings.setdefault(key, {"split_by_names": True, "default_split": True})
        stored |= {"classes": fields} if kind == "schema" else fields
    return PreparedSettings.model_validate({"roots": roots, "settings": settings})


def _hash_root(root: str) -> str:
    return compute_sha256(os.fsencode(root))[:20]
