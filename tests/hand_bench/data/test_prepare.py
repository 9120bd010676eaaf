import os
import subprocess
import sys

import numpy as np
import pytest

from hand_bench import HandBenchError, load

TYPO = [("l_tumb", [[1, 1], [4, 4]], "rectangle")]


def test_every_validation_issue_is_listed_in_one_pass(tmp_path, write_labelme, cli, home):
    write_labelme(tmp_path / "train/typo1.json", TYPO, 1)
    write_labelme(tmp_path / "train/typo2.json", TYPO, 2, imageWidth=99)
    write_labelme(tmp_path / "train/twin.json", seed=3)
    write_labelme(tmp_path / "test/twin.json", seed=3, embed=True)
    image = write_labelme(tmp_path / "test/cut_image.json", seed=4).with_suffix(".png")
    image.write_bytes(image.read_bytes()[:300])
    for number in range(25):
        (tmp_path / f"test/cut{number}.json").write_text('{"version": "5.5.0", "fla')
    status, out, err = cli("prepare", "folder", tmp_path, "--schema", "finger")
    assert (status, out) == (1, "")
    for issue in (
        "29 issues",
        "typo1.json, ",
        "'left_thumb'",
        "99x12",
        "same image",
        "cut_image.png cannot",
    ):
        assert issue in err
    assert err.count("as JSON") == 25
    assert not (home / "prepared.json").exists()
    with pytest.raises(HandBenchError, match="lists the rest"):
        load("folder", root=tmp_path, schema="finger")


def test_root_schema_and_mapping_are_persisted(tmp_path, write_labelme, save, noise, cli, monkeypatch):
    write_labelme(tmp_path / "set/a.json", TYPO, flags={"model_labelled": True})
    save(tmp_path / "set/waiting.jpg", noise(1))
    (tmp_path / "map.json").write_text('{"l_tumb": "left_thumb"}')
    monkeypatch.chdir(tmp_path)
    status, out, err = cli("prepare", "folder", "set", "--schema", "finger", "--labels", "map.json")
    assert status == 0, err
    assert "folder is ready" in out
    for warning in ("waiting.jpg", "No frame has person, left_palm", "model-labelled: 1 in"):
        assert warning in err
    monkeypatch.chdir("/")
    assert np.max(load("folder", "all")[0]["mask"]) == 2
    assert cli("prepare", "folder")[:2] == (0, out)


def test_masks_of_0_and_255_are_explained(tmp_path, write_pair, cli):
    write_pair(tmp_path, "a", 0, first=255)
    assert "only 0 and 255" in cli("prepare", "folder", tmp_path, "--schema", "sides")[2]


def test_media_that_is_left_out_is_named(tmp_path, write_labelme, write_pair, save, noise, cli):
    write_labelme(tmp_path / "shapes/clip/clip_000000.json")
    write_labelme(tmp_path / "shapes/day1/a.json", seed=1)
    save(tmp_path / "shapes/day2/a.png", noise(2))
    write_pair(tmp_path / "pairs", "a", 0)
    save(tmp_path / "pairs/more/b.png", noise(1))
    for name in ("shapes/clip.mp4", "shapes/other.mov", "shapes/raw.CR2", "pairs/images/c.jxl"):
        (tmp_path / name).write_bytes(b"media")
    for directory, names in (
        ("shapes", ["other.mov", "raw.CR2", "day2/a.png"]),
        ("pairs", ["b.png", "c.jxl"]),
    ):
        status, _, err = cli("prepare", "folder", tmp_path / directory, "--schema", "finger")
        assert status == 0, err
        assert [name for name in [*names, "clip.mp4"] if name in err] == names


def test_prepare_removes_temporary_files_of_killed_process(tmp_path, write_pair, cli, home):
    write_pair(tmp_path, "a", 0)
    program = (
        "import os, sys\n"
        "from hand_bench.cli.shell import main\n"
        "from hand_bench.data.custom import build_splits\n"
        "build_splits.compute_fingerprint = lambda image: os._exit(9)\n"  # as abrupt as a kill
        "main(sys.argv[1:])"
    )
    arguments = ["prepare", "folder", str(tmp_path), "--schema", "finger"]
    assert subprocess.run([sys.executable, "-c", program, *arguments], check=False).returncode == 9
    assert list(home.rglob("*.partial*"))
    status, _, err = cli(*arguments)
    assert status == 0, err
    assert not list(home.rglob(".*"))


def test_rejected_copy_keeps_previous_settings(tmp_path, fake_rhd, cli):
    assert cli("prepare", "rhd-finger", fake_rhd(tmp_path / "first"), "--partial")[0] == 0
    assert cli("prepare", "rhd-finger", fake_rhd(tmp_path / "second", train=5))[0] == 1
    assert len(load("rhd-parsing", "train", partial=True)) == 3


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["synth-finger"], 0, "built in"),
        (["ipn-finger"], 1, "no public release"),
        (["ipn-finger", "--download"], 1, "has no download"),
        (["rhd-finger"], 1, "no copy of rhd-finger"),
        (["rhd-finger", "somewhere", "--download"], 1, "not both"),
        (["rhd-fingers"], 1, "Did you mean 'rhd-finger'"),
        (["folder"], 1, "your own data"),
        (["folder", "nowhere"], 1, "does not exist"),
    ],
)
def test_prepare_without_a_copy_reports_status_and_cause(cli, arguments, status, message):
    code, out, err = cli("prepare", *arguments)
    assert code == status, err
    assert message in out + err


def test_mapping_follows_its_root_until_that_is_prepared_without_it(tmp_path, write_labelme, cli):
    def load_max_id(root):
        return np.max(load("folder", "all", root=root)[0]["mask"])

    selfies, other, swap = tmp_path / "selfies", tmp_path / "other", tmp_path / "swap.json"
    write_labelme(selfies / "a.json")
    write_labelme(other / "a.json")
    swap.write_text('{"left_thumb": "right_thumb"}')
    assert cli("prepare", "folder", selfies, "--schema", "finger", "--labels", swap)[0] == 0
    assert cli("prepare", "folder", other, "--schema", "finger")[0] == 0
    assert (load_max_id(selfies), load_max_id(other)) == (8, 2)
    assert cli("prepare", "folder", selfies)[0] == 0
    assert (load_max_id(selfies), load_max_id(None)) == (2, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such name")
def test_non_utf8_name_is_reported_with_other_issues(tmp_path, write_pair):
    write_pair(tmp_path, os.fsdecode("café".encode("cp1252")), 0)
    write_pair(tmp_path, "b", 1, first=99)
    with pytest.raises(HandBenchError, match=r"(?s)holds id 99.*caf.\.png: .*not UTF-8"):
        load("folder", root=tmp_path, schema="finger")
