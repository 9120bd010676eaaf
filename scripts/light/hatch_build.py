"""Derives the light build from the project's own: fewer dependencies, and no torch weights or datasets."""

import re
import tomllib
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.metadata.plugin.interface import MetadataHookInterface

ROOT = Path(__file__).resolve().parents[2]
DEPENDENCIES = r"(filelock|numpy|onnxruntime|opencv|pi-heif|pillow|platformdirs|pydantic|rich|typer)\b"
FILES = ("hand_bench/**/*.py", "zoo/**/*.py", "leaderboard/**/*.py", "*/py.typed", "*/inference/*.json")
WEIGHTS = ("zoo/weights/*/config.json", "zoo/weights/*/*.onnx")


class MetadataHook(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        metadata |= {key: project[key] for key in metadata["dynamic"]}
        metadata["dependencies"] = [each for each in project["dependencies"] if re.match(DEPENDENCIES, each)]
        metadata["optional-dependencies"] = {"video": project["optional-dependencies"]["video"]}


class BuildHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        paths = [path for pattern in FILES + WEIGHTS for path in ROOT.glob(pattern)]
        build_data["force_include"] = {str(path): path.relative_to(ROOT).as_posix() for path in paths}
        build_data["extra_metadata"] = {str(ROOT / "LICENSE"): "LICENSE"}
