import json
import math
import re
from pathlib import Path

import pandas as pd
import pytest

import zoo
from hand_bench import HandBenchError, Schema
from zoo.training.recipes import FIELDS, RECIPES

SMALL_SQUARES = {"batch_size": 2, "stretch": 96, "crop": 64}


@pytest.mark.parametrize(
    ("architecture", "recipe", "settings", "stages"),
    [
        ("fingerseg", "fingerseg-rhd", SMALL_SQUARES | {"gabor_stride": 8}, ["all"] * 3),
        ("fingerseg", "fingerseg-ipn", SMALL_SQUARES | {"gabor_stride": 8}, ["all"] * 3),
        (
            "msdb-fcn-r18",
            "msdb-fcn",
            {"batch_size": 2, "resolution": 64, "imagenet": False},
            ["mask", "parsing"],
        ),
    ],
)
def test_a_papers_recipe_trains_on_every_frame(
    blocks, make_dataset, tmp_path, architecture, recipe, settings, stages
):
    frames = make_dataset({f"frame{i}": blocks(i) for i in range(12)}, "finger", "train")
    options = {"steps": len(stages), "workers": 0, "checkpoint_seconds": 0 if len(set(stages)) > 1 else 60}
    model = zoo.train(architecture, frames, tmp_path, recipe=recipe, settings=settings, **options)
    metrics = pd.read_csv(tmp_path / "metrics.csv")
    assert list(metrics["stage"].unique()) == list(dict.fromkeys(stages))
    assert all(map(math.isfinite, metrics["loss"]))
    assert all(weight.isfinite().all() for weight in model.parameters())
    assert model.record.samples == 2 * len(stages)
    assert json.loads((tmp_path / "run.json").read_text())["data"]["frames"] == 12


def test_dinov2_trains_on_parts_with_its_own_recipe(train, tmp_path):
    model = train("synth-finger", tmp_path, "dinov2-s", {"imagenet": False}, schema="parts", steps=1)
    run = model.record.training[-1]
    assert model.schema.name == "parts"
    assert "--schema parts --recipe dinov2 " in run.command
    assert run.render_version == RECIPES["dinov2"].render_version


def test_a_schema_without_known_pairs_is_not_mirrored(train, blocks, make_dataset, tmp_path, capsys):
    masks = {str(i): blocks(i, classes=3) for i in range(3)}
    unknown = make_dataset(masks, Schema("manos", ["background", "izquierda", "derecha"]), "train")
    train(unknown, tmp_path / "default")
    log = capsys.readouterr().err
    assert "No frames are mirrored" in log
    assert "no hand crops" in log
    assert zoo.get(tmp_path / "default").record.zoom is None
    with pytest.raises(HandBenchError, match="mirror_pairs"):
        train(unknown, tmp_path / "asked", settings={"flip": True})
    train(make_dataset(masks, Schema("hands", ["background", "LH", "RH"]), "train"), tmp_path / "known")
    assert "swap LH and RH" in capsys.readouterr().err


def test_the_manual_describes_every_recipe_and_field():
    page = (Path(__file__).parents[3] / "docs/training.md").read_text(encoding="utf-8")
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    assert {*RECIPES, *FIELDS} - set(re.findall(r"`(.*?)`", first_cells)) == set()
