# ruff: noqa: I001
"""Writes format-1.tar.xz: a small file of each kind that hand-bench stores, as c0a4382 wrote them.

It runs against that commit, not against today's code, and needs to run again only to add a file:

    git worktree add ../released c0a4382
    PYTHONPATH=../released python tests/released/make_format_1.py
"""

import contextlib
import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
import threading
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch
from PIL import Image

import hand_bench
import zoo

ARCHIVE = Path(__file__).resolve().with_name("format-1.tar.xz")
RELEASED = Path(hand_bench.__file__).resolve().parent.parent
WORKING_DIRECTORY = Path("/tmp/format-1")
GLOVES = {"name": "gloves", "names": ["background", "left_glove", "right_glove"]}


def run_command(line):
    from hand_bench.cli.shell import main

    try:
        main(line.split())
    except SystemExit as stop:
        assert not stop.code, line


def make_datasets():
    run_command("render --count 2 --size 64 --out rendered")
    for kind in ("images", "masks"):
        Path("own", kind).mkdir(parents=True)
    for seed in range(16):
        rng, mask = np.random.default_rng(seed), np.zeros((48, 64), np.uint8)
        for label in (1, 2):
            top, left = rng.integers(0, 32, 2)
            mask[top : top + 16, left : left + 24] = label
        colours = rng.integers(0, 60, 3) + np.array([[0, 0, 0], [190, 90, 0], [0, 90, 190]])
        Image.fromarray(colours.astype(np.uint8)[mask]).save(f"own/images/photo{seed:02}.png")
        hand_bench.write_mask(f"own/masks/photo{seed:02}.png", mask)
    Path("gloves.json").write_text(json.dumps(GLOVES))
    run_command("prepare folder own --schema gloves.json")
    return {name: list(split["id"]) for name, split in hand_bench.load("folder", None).items()}


def make_models():
    """Most weights are zero, so that the files compress."""
    from zoo.training.run_folder import RunFolder

    torch.manual_seed(0)
    model = zoo.get("dabnet", schema="gloves.json")
    for weight in list(model.parameters())[:-1]:
        if weight.ndim == 4:
            weight.data.zero_()
    zoo.save(model, "model")
    save = RunFolder.save_checkpoint

    def save_and_interrupt(folder, state):
        save(folder, state)
        if (folder.path / "model.safetensors").exists():
            raise KeyboardInterrupt

    settings = {"resolution": 48, "zoom": 32, "batch_size": 2, "zoom_batch_size": 2}
    options = {"steps": 4, "init": "model", "settings": settings, "workers": 0, "validations": 1}
    with (
        mock.patch.object(RunFolder, "save_checkpoint", save_and_interrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        zoo.train("dabnet", "folder", "run", checkpoint_seconds=0, **options)
    hand_bench.write_mask("expected/model.png", zoo.predict(zoo.get("model"), "own/images/photo00.png"))
    return options


def make_export():
    from zoo.checkpoint import blank_record
    from zoo.export.writer import export
    from zoo.models.catalog import ARCHITECTURES, Architecture

    tiny = runpy.run_path(str(RELEASED / "tests/zoo/test_export.py"))["Tiny"]
    sys.modules["zoo.models.tiny"] = SimpleNamespace(Tiny=tiny)
    ARCHITECTURES["tiny"] = Architecture("tiny:Tiny", "", "")
    torch.manual_seed(0)
    model = zoo.get("tiny")
    model.record = blank_record(model, "tiny").replace(resolution=96, zoom=48)
    export(model, "exported.onnx")
    for name, refine in (("exported", False), ("exported-refined", True)):
        mask = zoo.predict(zoo.get("exported.onnx"), "own/images/photo00.png", refine=refine)
        hand_bench.write_mask(f"expected/{name}.png", mask)


def make_results():
    for row in hand_bench.load("folder", "test"):
        hand_bench.write_mask(f"predictions/{row['id']}.png", np.roll(row["mask"], 2, 1))
    run_command("score predictions --dataset folder --out scored.json")
    run_command("evaluate run --dataset folder --out evaluated.json")
    run_command("leaderboard submit scored.json --name Shifted --zero-shot --board board")
    for kind in ("entries", "reproduced"):
        entry = Path(kind, "synth-finger/fingerseg-synth-59d4df.json")
        ("board" / entry).parent.mkdir(parents=True)
        shutil.copy(RELEASED / "leaderboard" / entry, "board" / entry)


def make_hub_repositories():
    stand_in = runpy.run_path(str(RELEASED / "tests/hub/conftest.py"))
    hub = stand_in["Hub"]()
    threading.Thread(target=hub.serve_forever, daemon=True).start()
    environment = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
    environment |= {
        "HF_ENDPOINT": hub.url,
        "HF_TOKEN": stand_in["TOKEN"],
        "HF_HOME": str(WORKING_DIRECTORY / "cache"),
    }
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "PYTHONPATH": str(RELEASED)}
    for line in ("dataset folder me/gloves", "model run me/dabnet"):
        subprocess.run(
            [sys.executable, "-m", "hand_bench", "push", *line.split()], env=environment, check=True
        )
    for name, folder in (("datasets/me/gloves", "hub-dataset"), ("me/dabnet", "hub-model")):
        for file, data in hub.repos[name].files.items():
            Path(folder, file).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, file).write_bytes(data)


def remove_owner(member):
    return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)


if __name__ == "__main__":
    WORKING_DIRECTORY.mkdir()
    os.chdir(WORKING_DIRECTORY)
    os.environ["HAND_BENCH_HOME"] = str(WORKING_DIRECTORY / "home")
    expected = {"place": str(WORKING_DIRECTORY), "splits": make_datasets(), "train": make_models()}
    Path("expected/facts.json").write_text(json.dumps(expected))
    make_results()
    make_hub_repositories()
    make_export()
    for cache in ("cache", "home/datasets"):
        shutil.rmtree(cache, ignore_errors=True)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=remove_owner)
