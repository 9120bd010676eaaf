import importlib.metadata
import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import hand_bench
from hand_bench.data.dump import dump_split
from hand_bench.data.split_info import SplitInfo

TOY_INFO = SplitInfo("toy", 1, "test", hand_bench.get_schema("finger"), 1)

COMMANDS = [entry.name for entry in importlib.metadata.entry_points(group="hand_bench.commands")]


def test_help_lists_every_command_without_heavy_imports():
    program = "import atexit, sys\nheavy = {'torch', 'datasets', 'numpy', 'timm', 'cv2', 'pandas'}\n"
    program += "atexit.register(lambda: print(sorted(heavy & set(sys.modules)), file=sys.stderr))\n"
    program += "from hand_bench.cli.shell import main; main(['--help'])"
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert all(command in run.stdout for command in COMMANDS)
    assert run.stderr.strip() == "[]"


def test_unknown_dataset_exits_1_with_single_line_error(cli):
    status, out, err = cli("stats", "rhd-fingers")
    assert (status, out) == (1, "")
    assert err.startswith("Error: There is no dataset 'rhd-fingers'. Did you mean 'rhd-finger'?")
    assert err.count("\n") == 1


def test_directory_given_as_dataset_name_suggests_root_option(cli, tmp_path):
    status, _, err = cli("stats", tmp_path)
    assert status == 1
    assert f"give the dataset 'folder' and --root {tmp_path} " in err
    assert "--root" not in cli("stats", tmp_path / "absent")[2]


def test_datasets_command_reports_readiness(cli):
    ready = {row["name"] for row in json.loads(cli("datasets", "--json")[1]) if row["ready"]}
    assert ready == {"synth-finger", "synth-parsing"}
    assert "--download" in cli("datasets")[1]


def test_dumped_masks_score_perfectly_and_add_up_to_the_stats(cli, tmp_path):
    assert cli("dump", "synth-finger", "--out", tmp_path / "dump")[0] == 0
    arguments = [
        "score",
        tmp_path / "dump/masks",
        "--dataset",
        "synth-finger",
        "--out",
        tmp_path / "result.json",
    ]
    assert "100.00" in cli(*arguments)[1]
    result = hand_bench.Result.load(tmp_path / "result.json")
    classes = json.loads(cli("stats", "synth-finger", "--json")[1])["classes"]
    assert [row["pixels"] for row in classes] == [row.pixels for row in result.per_class]
    assert len(list((tmp_path / "dump/images").iterdir())) == result.samples
    status, _, err = cli(*arguments)
    assert status == 1
    assert "--overwrite" in err


def test_dump_rejects_id_outside_output_directory(tmp_path, make_dataset):
    with pytest.raises(hand_bench.HandBenchError, match="outside"):
        dump_split(make_dataset({"../../x": [[1]]}), TOY_INFO, tmp_path / "a/b")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_show_draws_the_frames(cli, tmp_path):
    assert cli("show", "synth-finger", "--count", 3, "--out", tmp_path / "sheet.png")[0] == 0
    sheet = np.asarray(Image.open(tmp_path / "sheet.png"))
    assert sheet.shape[1] == 3 * 240
    assert all(tile.std() > 10 for tile in np.split(sheet[:240], 3, axis=1))


def test_dump_does_not_mix_two_splits(tmp_path, make_dataset):
    for _ in range(2):
        dump_split(make_dataset({"a.1": [[1]]}), TOY_INFO, tmp_path)
    with pytest.raises(hand_bench.HandBenchError, match="holds other frames"):
        dump_split(make_dataset({"b": [[1]]}), TOY_INFO, tmp_path)
