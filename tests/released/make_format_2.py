"""Writes format-2.tar.xz: a small file of each kind that hand-bench stores, as 9e32dab wrote them.

It runs against that commit, not against today's code, and needs to run again only to add a file:

    git worktree add ../released 9e32dab
    PYTHONPATH=../released python tests/released/make_format_2.py
"""

import contextlib
import json
import os
import runpy
import shutil
import tarfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from PIL import Image

import hand_bench
import zoo

ARCHIVE = Path(__file__).resolve().with_name("format-2.tar.xz")
WORKING_DIRECTORY = Path("/tmp/format-2")
IMAGE = "own/images/photo00.png"
GLOVES = {"name": "gloves", "names": ["background", "left_glove", "right_glove"]}
PLUGIN = """from torch import nn

import zoo


@zoo.register("released-net", size_multiple=4, overwrite=True)
def build(classes):
    layers = [nn.Conv2d(3, 32, 3, 2, 1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 1), nn.ReLU()]
    return nn.Sequential(*layers, nn.Conv2d(32, classes, 1))
"""
shared = runpy.run_path(str(Path(__file__).with_name("make_format_1.py")))
run_command = shared["run_command"]


def make_dataset():
    """Separate images, and three videos whose frames were grouped by their names."""
    for kind in ("images", "masks"):
        Path("own", kind).mkdir(parents=True)
    names = [f"photo{index:02}" for index in range(12)]
    names += [f"{video}_{index:06}" for video in ("desk", "garden", "hall") for index in range(3)]
    for seed, name in enumerate(names):
        rng, mask = np.random.default_rng(seed), np.zeros((96, 128), np.uint8)
        for label in (1, 2):
            top, left = rng.integers(0, 64), rng.integers(0, 32) + 64 * (label - 1)
            mask[top : top + 24, left : left + 20] = label
        colours = rng.integers(0, 60, 3) + np.array([[0, 0, 0], [190, 90, 0], [0, 90, 190]])
        Image.fromarray(colours.astype(np.uint8)[mask]).save(f"own/images/{name}.png")
        hand_bench.write_mask(f"own/masks/{name}.png", mask)
    Path("gloves.json").write_text(json.dumps(GLOVES))
    run_command("prepare folder own --schema gloves.json")
    run_command("dump folder --out dumped")
    return {name: list(split["id"]) for name, split in hand_bench.load("folder", None).items()}


def make_model():
    """A built-in architecture. Most weights are zero, so that the file compresses."""
    torch.manual_seed(0)
    model = zoo.get("dabnet", schema="gloves.json")
    for weight in list(model.parameters())[:-1]:
        if weight.ndim == 4:
            weight.data.zero_()
    zoo.save(model, "model")


def make_runs():
    from zoo.training.run_folder import RunFolder

    Path("plugin.py").write_text(PLUGIN)
    runpy.run_path("plugin.py")
    settings = {"resolution": 64, "zoom": 32, "batch_size": 4, "zoom_batch_size": 4}
    options = {"settings": settings, "workers": 0, "validations": 1}
    zoo.train("released-net", "folder", "run", steps=150, **options)
    options |= {"steps": 4, "init": "run"}
    save_checkpoint = RunFolder.save_checkpoint

    def save_and_interrupt(run_directory, state):
        save_checkpoint(run_directory, state)
        if (run_directory.path / "model.safetensors").exists():
            raise KeyboardInterrupt

    with (
        mock.patch.object(RunFolder, "save_checkpoint", save_and_interrupt),
        contextlib.suppress(KeyboardInterrupt),
    ):
        zoo.train("released-net", "folder", "stopped-run", checkpoint_seconds=0, **options)
    for name in ("run/curves.png", "run/samples.jpg", "stopped-run/curves.png", "stopped-run/samples.jpg"):
        Path(name).unlink(missing_ok=True)
    return options


def make_exports():
    from hand_bench.inference.passes import Segmenter

    from zoo.export.writer import export

    export(zoo.get("run"), "float32.onnx")
    export(zoo.get("run"), "int8.onnx", int8=True, calibration="own/images")
    export(zoo.get("run"), "fixed.onnx", frame=(96, 128))
    for name in ("model", "run", "float32.onnx", "int8.onnx", "fixed.onnx"):
        for refine, suffix in ((False, ""), (True, "-refined")):
            (mask,) = Segmenter.for_prediction(zoo.get(name), None, refine)([hand_bench.read_image(IMAGE)])
            hand_bench.write_mask(f"expected/{Path(name).stem}{suffix}.png", mask)


def make_results():
    run_command("evaluate run --dataset folder --out evaluated.json --save-predictions predictions")
    run_command("score predictions --dataset folder --out scored.json")
    run_command("leaderboard submit scored.json --name Released --zero-shot --board board")


def make_hands_files():
    import av

    image = hand_bench.load("synth-finger", "val")[0]["image"]
    image.save("hand.jpg")
    with av.open("clip.mp4", "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=image.width, height=image.height)
        for frame in (*(av.VideoFrame.from_image(image) for _ in range(3)), None):
            container.mux(stream.encode(frame))
    run_command("predict hand.jpg clip.mp4 --model fingerseg --hands --out predicted")


if __name__ == "__main__":
    WORKING_DIRECTORY.mkdir()
    os.chdir(WORKING_DIRECTORY)
    os.environ["HAND_BENCH_HOME"] = str(WORKING_DIRECTORY / "home")
    splits = make_dataset()
    make_model()
    expected = {"splits": splits, "train": make_runs()}
    make_exports()
    Path("expected/facts.json").write_text(json.dumps(expected))
    make_results()
    make_hands_files()
    for cache in Path("home").iterdir():
        if cache.name != "prepared":
            shutil.rmtree(cache)
    with tarfile.open(ARCHIVE, "w:xz") as archive:
        archive.add(".", filter=shared["remove_owner"])
