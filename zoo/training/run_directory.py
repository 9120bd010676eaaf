"""A run's directory: its settings, last checkpoint and model. Importing this module imports no torch."""

import io
import json
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hand_bench.errors import HandBenchError, format_truncated_list
from hand_bench.io import stored_json
from hand_bench.io.files import StrPath, check_can_overwrite, write_atomically, write_text
from zoo.record import FRAMES_FILE, MODEL_FILES, WEIGHTS_FILE
from zoo.training.recipes import EQUAL_BUDGET_FREE_FIELDS, RECIPES

SETTINGS_FILE = "run.json"
CHECKPOINT_FILE = "checkpoint.pt"
METRICS_FILE = "metrics.csv"
CURVES_FILE = "curves.png"
SAMPLES_FILE = "samples.jpg"
JOINT_HEAD_FILE = "joint_head.safetensors"
_MONITOR_FILES = (METRICS_FILE, CURVES_FILE, SAMPLES_FILE)
RUN_FILES = (SETTINGS_FILE, CHECKPOINT_FILE, JOINT_HEAD_FILE, *MODEL_FILES, *_MONITOR_FILES)
_CHECKPOINT_FORMAT = 1

Settings = dict[str, Any]


def _upgrade_format_1(settings: Settings) -> Settings:
    added = {
        "render_version": 1,
        "hold_out": 0.1,
        "keep_best": True,
        "precision": "auto",
        "channels_last": None,
    }
    added |= {"dice_on_fingers": False, "backbone_rate": 1, "layer_decay": 1, "clip_norm": None}
    return settings | {"recipe": added | settings["recipe"]}


def _upgrade_format_2(settings: Settings) -> Settings:
    added = {"strong_augmentation": False, "pool_steps": 24, "cuda_graph": False, "joint_head": False}
    return settings | {"recipe": added | settings["recipe"]}


SETTINGS: stored_json.Format[Settings] = stored_json.Format(
    dict[str, Any], "a run's settings", version=3, upgrades={1: _upgrade_format_1, 2: _upgrade_format_2}
)


class RunDirectory:
    """The caller holds `lock_directory(path)` while it opens or saves a run."""

    def __init__(self, path: StrPath) -> None:
        self.path = Path(path).expanduser()
        self._new_settings: Settings | None = None

    def read_settings(self) -> Settings:
        """Return the stored run's settings, or {} if there are none or `open_run` will report their error."""
        with suppress(HandBenchError, OSError):
            if (self.path / CHECKPOINT_FILE).exists():
                return SETTINGS.load(self.path / SETTINGS_FILE)
        return {}

    def read_trained_frames(self) -> set[str]:
        path = self.path / FRAMES_FILE
        return set(path.read_text(encoding="utf-8-sig").split()) if path.is_file() else set()

    def open_run(self, settings: Settings, notes: Settings, overwrite: bool) -> dict[str, Any]:
        """Return the checkpoint of the stored run if it has these settings, or {} for a new run.

        Another run stays on disk until the new one's first checkpoint. `notes` are stored but not compared.
        """
        has_settings = (self.path / SETTINGS_FILE).exists()
        try:
            if has_settings and (checkpoint := self._load_checkpoint(settings)):
                return checkpoint
        except HandBenchError:
            if not overwrite:
                raise
        if not has_settings:
            for name in RUN_FILES:
                check_can_overwrite(self.path / name, overwrite)
        self._new_settings = {"format": SETTINGS.version, **settings, **notes}
        return {}

    def save_checkpoint(self, state: Mapping[str, Any]) -> None:
        import torch

        data = io.BytesIO()  # torch's own error for a full disk does not name the cause
        torch.save({"format": _CHECKPOINT_FORMAT, **state}, data)
        with write_atomically(self.path / CHECKPOINT_FILE) as temporary:
            temporary.write_bytes(data.getvalue())
            if self._new_settings:
                for name in RUN_FILES:
                    with suppress(*[PermissionError] * (name in _MONITOR_FILES)):
                        (self.path / name).unlink(missing_ok=True)
                write_text(self.path / SETTINGS_FILE, json.dumps(self._new_settings, indent=2) + "\n")
                self._new_settings = None

    def _load_checkpoint(self, settings: Settings) -> dict[str, Any]:
        """Raise unless the directory holds this run, or no trained weights at all."""
        import torch

        from zoo.checkpoints.model_directory import load_model_directory
        from zoo.registered import PluginChangedError

        path, restart = self.path / CHECKPOINT_FILE, "pass --overwrite to start again"
        differences = find_differences(SETTINGS.load(self.path / SETTINGS_FILE), settings)
        if not path.exists():
            if (self.path / WEIGHTS_FILE).exists():
                raise HandBenchError(
                    f"{self.path} holds a model but no {CHECKPOINT_FILE}. Choose another --out, or {restart}."
                )
            return {}
        if differences:
            raise HandBenchError(
                f"{self.path} holds another run: {format_truncated_list(differences, 3)}. Choose another "
                f"--out (with --init {self.path} to continue from its weights), or {restart}."
            )
        try:
            if "network" in settings:
                load_model_directory(self.path)
        except PluginChangedError:
            raise
        except (HandBenchError, OSError):
            pass  # the loop writes a damaged or missing model again
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, pickle.UnpicklingError, EOFError, OSError) as error:
            raise HandBenchError(f"{path} is damaged. Copy it again, or {restart}.") from error


def check_equal_budget_run(run_directory: StrPath) -> None:
    """Raise unless the run used the equal-budget track's recipe and data."""
    recipe = {key: x for key, x in vars(RECIPES["default"]).items() if key not in EQUAL_BUDGET_FREE_FIELDS}
    expected = {"data": {"dataset": "synth-finger", "backgrounds": None}, "schema": {"name": "finger"}}
    path = Path(run_directory).expanduser() / SETTINGS_FILE
    if not path.is_file():
        raise HandBenchError(f"{path} does not exist. The equal-budget track needs a run directory.")
    if differences := find_differences(SETTINGS.load(path), expected | {"recipe": recipe}):
        raise HandBenchError(
            f"{run_directory} is not on the equal-budget track: {format_truncated_list(differences, 3)}. "
            "Train with `--dataset synth-finger --recipe default`, and no --set, --schema or --backgrounds."
        )


def find_differences(stored: Settings, expected: Settings) -> list[str]:
    """Return a phrase for each value of `expected` that differs in `stored`."""

    def compare_values(old: Settings, new: Settings) -> Iterator[str]:
        for key, value in new.items():
            if isinstance(old.get(key), dict) and isinstance(value, dict):
                yield from compare_values(old[key], value)
            elif old.get(key) != value:
                phrase = f"{key} was {old.get(key)}, not {value}"
                yield phrase if len(phrase) < len(key) + 70 else f"its {key} differs"

    return list(compare_values(stored, json.loads(json.dumps(expected))))
