"""`fasthand`'s shipped ONNX graphs, against its shipped torch weights."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

import hand_bench
import zoo
from zoo import pretrained
from zoo.models.dinov2 import JOINT_HEAD_FILE

pytestmark = pytest.mark.skipif(
    not (pretrained.WEIGHTS_DIRECTORY / "fasthand.synth").exists(), reason="fasthand has no shipped weights"
)


@pytest.fixture(scope="module")
def model():
    return zoo.get("fasthand", pretrained=True)


@pytest.fixture
def images():
    return [np.array(row["image"]) for row in hand_bench.load("synth-finger", split="test[:8]")]


def test_graphs_agree_with_torch(model, images):
    parser = pickle.loads(pickle.dumps(zoo.HandParser("FastHand", device="cpu")))
    assert parser.model.runtime.startswith("ONNX Runtime")
    assert parser.model.provenance() == model.provenance()
    assert parser.model.count_params() == model.count_params()
    actual, expected = (
        np.concatenate([result.mask.ravel() for result in each(images)])
        for each in (parser, zoo.HandParser(model))
    )
    assert (actual == expected)[(actual > 1) | (expected > 1)].mean() > 0.85


def test_call_returns_mask_of_predict_in_merged_schema(model, images):
    sides, batch = (
        zoo.get("fasthand.synth", schema="sides"),
        torch.tensor(images[0]).permute(2, 0, 1)[None] / 255,
    )
    expected = model.schema.merge_table(sides.schema)[zoo.predict(model, images[0])]
    assert expected.any()
    np.testing.assert_array_equal(sides(batch)[0].argmax(0), expected)


def test_parser_imports_no_torch():
    code = (
        "import sys, numpy, zoo; zoo.HandParser('fasthand')(numpy.zeros((64, 64, 3), 'uint8'));"
        "sys.exit(' '.join({'torch', 'huggingface_hub'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_files_fit_their_size_limits():
    assert (
        sum(path.stat().st_size for path in (pretrained.WEIGHTS_DIRECTORY / "fasthand.synth").iterdir())
        <= 11e6
    )
    assert JOINT_HEAD_FILE.stat().st_size <= 2.5e6
