"""Networks from other libraries, registered by the files in docs/own-model.md, through every command."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import hand_bench
import zoo
from zoo.registry import ARCHITECTURES

PAGE = Path(__file__).parents[2] / "docs" / "own-model.md"
PEERS = [
    ("mynet", "mynet.py", "segmentation_models_pytorch"),
    ("segformer-b0", "mysegformer.py", "transformers"),
]
DATA = ["--dataset", "folder", "--root", "data", "--schema", "sides"]
SMALL = {"batch_size": 2, "zoom_batch_size": 2, "resolution": 48, "zoom": 32}


@pytest.fixture(params=PEERS, ids=lambda peer: peer[2])
def peer(request, tmp_path, monkeypatch, blocks, cli):
    """Trains the peer into the directory `run`. Returns its name and a command runner."""
    name, file, library = request.param
    pytest.importorskip(library)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (code,) = re.findall(rf"```python\n# {file}\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    assert len(code.splitlines()) < 10
    Path(file).write_text(code)
    palette = hand_bench.get_schema("sides").palette
    for seed, split in enumerate(["train"] * 4 + ["test"] * 2):
        mask = blocks(seed, (50, 70), classes=3)
        hand_bench.write_mask(f"data/{split}/masks/{seed}.png", mask)
        Path(f"data/{split}/images").mkdir(exist_ok=True)
        Image.fromarray(palette[mask]).save(f"data/{split}/images/{seed}.png")

    def command(*arguments):
        status, out, err = cli(*arguments, "--plugin", file)
        assert status == 0, err
        return out

    settings = [f"--set={key}={value}" for key, value in (SMALL | {"optimiser": "adamw"}).items()]
    command("train", name, *DATA, *settings, "--steps=2", "--workers=0", "--validations=0", "--out=run")
    yield name, command
    del ARCHITECTURES[name], sys.modules[Path(file).stem]


def test_peer_is_trained_scored_run_timed_saved_and_pushed(peer, hub):
    name, command = peer
    model, images = zoo.get("run"), torch.rand(1, 3, 50, 70)
    assert model.record.from_scratch
    assert zoo.get(name, schema="sides")(images).shape == (1, 3, 50, 70)

    result = json.loads(command("evaluate", "run", *DATA, "--json"))
    assert (result["weights_sha256"], result["trained_on"]) == (model.record.sha256, ["folder"])
    assert result["params"] == sum(weight.numel() for weight in model.module.parameters())
    assert result["gflops"] > 1

    command("predict", "data/test/images/4.png", "--model", "run", "--out", "out")
    assert np.array_equal(
        hand_bench.read_mask("out/masks/4.png"), zoo.predict(model, "data/test/images/4.png")
    )
    assert "run" in command("speed", "run", "--frame", "48x64", "--frames", "2")

    zoo.save(model, "copy")
    command("push", "model", "copy", "me/peer")
    assert torch.equal(zoo.get("hf://me/peer")(images), model(images))
    assert f"registers {name}" in hub.repos["me/peer"].files["README.md"].decode()


@pytest.mark.slow
def test_exported_peer_runs_without_its_plugin(peer, monkeypatch):
    name, command = peer
    command("export", "run", "--out", "peer.onnx")
    model, images = zoo.get("run"), torch.rand(2, 3, 50, 70)
    with monkeypatch.context() as patch, torch.no_grad():
        patch.delitem(ARCHITECTURES, name)
        torch.testing.assert_close(zoo.get("peer.onnx")(images), model(images), atol=1e-3, rtol=1e-3)
