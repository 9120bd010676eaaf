import hashlib
import shutil

import numpy as np
import pytest

from hand_bench import HandBenchError, get_schema, load
from hand_bench.data.splits import SplitInfo, iterate_samples

NAMES = [f"{'1CM1_1_R' if n < 100 else '1CM1_10_R'}_#217_{n:06}" for n in range(1000)]


@pytest.fixture(scope="module")
def copy(tmp_path_factory, write_labelme):
    root = tmp_path_factory.mktemp("ipn") / "frames"
    for seed, name in enumerate(NAMES):
        write_labelme(
            root / f"{name}.json", [("l thumb", [[0, 0], [1, 1]], "rectangle")], seed, seed % 2 == 1
        )
    return root


@pytest.fixture
def added(copy):
    """Writes files into the shared copy for one test."""
    paths = []

    def add(name, text):
        paths.append(copy / name)
        paths[-1].write_text(text)

    yield add
    for path in paths:
        path.unlink()


def test_missing_copy_error_names_prepare_command():
    with pytest.raises(
        HandBenchError, match=r"no public release.*prepare ipn-finger SOURCE.*vera-hand.*synth-finger"
    ):
        load("ipn-finger")


def test_prepared_copy_has_the_documented_split_and_mirrors(copy, cli, zipped, tmp_path, monkeypatch):
    status, out, err = cli("prepare", "ipn-finger", zipped(copy))
    assert status == 0, err
    assert "1,700" in out and "No frame has person" in err
    splits = load("ipn-finger")
    test = sorted(NAMES, key=lambda name: hashlib.sha256(f"ipn-finger:{name}".encode()).hexdigest())[:150]
    assert list(splits["test"]["id"]) == [name + end for name in sorted(test) for end in ("", "_mirror")]
    assert set(splits["train"]["id"]) == {n + end for n in set(NAMES) - set(test) for end in ("", "_mirror")}
    assert splits["test"].column_names == ["id", "image", "mask"]
    assert SplitInfo.of(splits["test"]).size == 300
    some = splits["test"].select(range(20))
    assert {bool(sample.row["image"]["bytes"]) for sample in iterate_samples(some)} == {True, False}
    some.save_to_disk(tmp_path / "saved")
    for dataset in (some, type(some).load_from_disk(tmp_path / "saved")):
        rows = list(dataset)
        for frame, mirror in zip(rows[::2], rows[1::2], strict=True):
            assert np.array_equal(mirror["image"], np.asarray(frame["image"])[:, ::-1])
            assert np.asarray(frame["mask"])[0, 0] == 2
            assert np.array_equal(mirror["mask"], np.asarray(frame["mask"])[:, ::-1] * 4)
    monkeypatch.setattr("hand_bench.data.locations.encode_png", None)  # a mirror is flipped, not encoded
    for sample, row in zip(iterate_samples(some), rows, strict=True):
        assert np.array_equal(sample.image(), row["image"])


def test_own_lists_take_precedence_except_in_subject_split(copy, added):
    added("test.txt", "\n\n".join(f"{name}.jpg" for name in NAMES[-3:]))
    assert list(load("ipn-finger", "test", root=copy)["id"])[::2] == NAMES[-3:]
    assert list(load("ipn-finger-subjects", "test", root=copy)["id"])[::2] == NAMES[:100]


def test_frame_count_other_than_1000_raises(copy, added, tmp_path):
    shutil.copy(copy / f"{NAMES[1]}.json", tmp_path)
    added("one more.json", '{"shapes": []}')
    for root, count in ((tmp_path, "1"), (copy, "1,001")):
        with pytest.raises(HandBenchError, match=f"has {count} labelled frames.*'folder'"):
            load("ipn-finger", root=root, partial=True)


def test_repository_keeps_its_splits_and_is_counted_without_its_mirrors(copy, added, monkeypatch):
    added("test.txt", NAMES[0])
    held = dict(load("ipn-finger", root=copy))
    monkeypatch.setattr("hand_bench.data.builtin.ipn.load_repository", lambda address: held)
    test = load("ipn-finger", "test", root="hf://datasets/someone/ipn", schema="sides")
    assert list(test["id"]) == [NAMES[0], f"{NAMES[0]}_mirror"]
    assert [np.max(sample["mask"]) for sample in test] == [1, 2]
    assert SplitInfo.of(test).schema == get_schema("sides")
    del held["test"]
    with pytest.raises(HandBenchError, match="has 999 labelled frames"):
        load("ipn-finger", root="hf://datasets/someone/ipn")
