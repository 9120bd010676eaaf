"""Every command that writes rejects an output that would alter one of its inputs, or ground truth."""

import shutil
from pathlib import Path

import pytest

from hand_bench.io.files import write_text

OWN = "--dataset folder --root own --schema gloves.json"
TRAIN = "--steps 1 --workers 0 --set resolution=48"


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    "command",
    [
        "dump folder --root own --out own",
        "dump folder --root own --out link/export",
        "dump folder --root own --out copy",
        "show folder --root own --out own/images/photo00.png",
        "show folder --out copy/masks/photo00.png",
        "render --count 1 --out copy",
        "render --count 1 --backgrounds photos --out photos/rendered",
        f"score predictions {OWN} --out gloves.json",
        f"score predictions {OWN} --out predictions/result.json",
        "score predictions --dataset folder --out own/result.json",
        "score predictions --dataset folder --out labelled.json",
        "evaluate model --dataset folder --out model/config.json",
        "evaluate model --dataset folder --save-predictions link/masks",
        "evaluate model --dataset folder --save-predictions copy/masks",
        "evaluate model --dataset folder --worst own/images/photo00.png",
        "predict own/images --model model --out own",
        "predict photos --model model --out copy",
        "predict photos/overlays/a.jpg --model model --out photos",
        "predict photos --model model --table model/table.csv",
        "predict photos --model model --out model",
        "predict photos --model model --out .",
        f"train dabnet --dataset folder {TRAIN} --out own/run",
        f"train dabnet --dataset folder {TRAIN} --init model --out model",
        f"train dabnet --dataset folder {TRAIN} --teacher model --out model/student",
        f"train dabnet --dataset synth-finger {TRAIN} --backgrounds photos --out photos/run",
        "compare dabnet --dataset folder --steps 1 --out link/runs",
        "report scored.json --dataset folder --figure own/images/photo00.png",
        "leaderboard build --board board --out board/entries",
        "leaderboard build --board board --out board",
    ],
)
def test_output_over_input_is_rejected_despite_overwrite(released, cli, command):
    Path("link").symlink_to("own")
    shutil.copytree("own", "copy")
    Path("photos/overlays").mkdir(parents=True)
    shutil.copy("rendered/images/scene-00000.jpg", "photos/a.jpg")
    shutil.copy("photos/a.jpg", "photos/overlays")
    write_text("labelled.json", '{"shapes": []}')
    shutil.copy("gloves.json", "schema.json")
    expected = read_tree()
    status, _, err = cli(*command.split(), "--overwrite")
    assert status == 1 and "Choose another output path" in err, err
    assert read_tree() == expected
