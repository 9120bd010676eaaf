"""Prediction works with only the libraries of the light install."""

import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parents[3]
PRELUDE = """
import sys

for name in "torch numba datasets pandas pyarrow matplotlib onnx huggingface_hub safetensors fsspec".split():
    sys.modules[name] = None
import zoo
from hand_bench.cli.shell import app

def predict(options):
    assert not app(["predict", "hand.jpg", "clip.mp4", *options.split()], standalone_mode=False)
"""


def run_light(directory, code):
    """Run `code` without the heavy libraries, among the files of both earlier releases."""
    for name in ("format-1", "format-2"):
        with tarfile.open(ROOT / f"tests/released/{name}.tar.xz") as archive:
            archive.extractall(directory, filter="data")
    run = subprocess.run(
        [sys.executable, "-c", PRELUDE + code], cwd=directory, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run


def test_exported_files_need_no_heavy_library(tmp_path):
    code = """
for path in ("exported.onnx", "float32.onnx", "int8.onnx", "fixed.onnx"):
    assert zoo.HandParser(path)("hand.jpg").mask.any(), path
predict("--model int8.onnx --out tinted --hands --table hands.csv")
predict("--model int8.onnx --out hidden --blur")
"""
    assert "Hid " in run_light(tmp_path, code).stdout
    for directory in ("tinted", "hidden"):
        assert {path.name for path in (tmp_path / directory / "overlays").iterdir()} == {
            "hand.jpg",
            "clip.mp4",
        }


def test_predict_without_torch_asks_for_an_exported_file(tmp_path):
    code = """
import hand_bench, pytest
with pytest.raises(hand_bench.HandBenchError, match="--model FILE.onnx"):
    predict("--out out")
"""
    run_light(tmp_path, code)
    assert not (tmp_path / "out").exists()
