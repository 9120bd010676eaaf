import pickle
import sys
import zipfile
from urllib.parse import quote

import datasets
import numpy as np
import pytest

from hand_bench import HandBenchError, get_schema, load
from hand_bench.data.registry import DATASETS
from hand_bench.data.splits import SplitInfo, iterate_samples


@pytest.fixture
def top(tmp_path, fake_rhd):
    return fake_rhd(tmp_path / "a #1 [é] folder")


@pytest.fixture(params=["folder", "zip"])
def root(request, top, zipped):
    return top if request.param == "folder" else zipped(top)


def load_part(root, split="train", name="rhd-finger", **options):
    return load(name, split, root=root, partial=True, **options)


def to_arrays(batch):
    return {key: [np.array(value) for value in batch[key]] for key in ("image", "mask")}


def test_directory_its_parent_and_the_zip_agree(top, zipped, noise):
    for root in (top, top.parent, zipped(top)):
        splits = load_part(root, None)
        assert isinstance(splits, datasets.DatasetDict)
        assert splits.num_rows == {"train": 3, "test": 2}
        sample = splits["test"][1]
        assert (sample["id"], sample["image"].mode, sample["mask"].mode) == ("00001", "RGB", "L")
        assert np.array_equal(sample["image"], noise(1001, (16, 16)))


@pytest.mark.parametrize(
    ("name", "schema", "classes"),
    [
        ("rhd-finger", "parts", "person left_thumb_tip left_thumb_base left_palm right_thumb_tip right_palm"),
        (
            "rhd-parsing",
            None,
            "background left_thumb_tip left_thumb_base left_palm right_thumb_tip right_palm",
        ),
        ("rhd-finger", None, "person left_thumb left_thumb left_palm right_thumb right_palm"),
        ("rhd-sides", None, "background left_hand left_hand left_hand right_hand right_hand"),
    ],
)
def test_ids_count_from_the_fingertip(top, name, schema, classes):
    dataset = load_part(top, name=name, schema=schema)
    names = SplitInfo.of(dataset).schema.names
    assert [names[i] for i in np.asarray(dataset[0]["mask"])[0, :6]] == classes.split()


def test_partial_copy_requires_partial_option(root, monkeypatch):
    with pytest.raises(HandBenchError, match=r"2 of the 2,728 test frames.*00002.*--partial"):
        load("rhd-finger", "test", root=root)
    assert SplitInfo.of(load_part(root, "test")).size == 2728
    monkeypatch.setitem(DATASETS["rhd-finger"].splits, "test", 2)
    assert len(load("rhd-finger", "test", root=root)) == 2


@pytest.mark.parametrize("packed", [False, True])
def test_edited_or_added_file_is_noticed(top, fake_rhd, zipped, save, packed):
    def reloaded():
        return load_part(zipped(top) if packed else top)

    assert len(reloaded()) == 3
    fake_rhd(top.parent, train=4)
    assert len(reloaded()) == 4
    save(top / "training/mask/00000.png", np.full((16, 16), 17, np.uint8))
    assert np.unique(reloaded()[0]["mask"]).tolist() == [3]


def test_images_are_not_copied(root):
    assert [sample.row["image"]["bytes"] for sample in iterate_samples(load_part(root))] == [None] * 3


def test_system_files_are_skipped(top, zipped):
    for name in (".DS_Store", "._00000.png", "Thumbs.db", "__MACOSX/training/color/00009.png"):
        (top / "training/color" / name).parent.mkdir(parents=True, exist_ok=True)
        (top / "training/color" / name).write_bytes(b"metadata")
    assert len(load_part(top)) == len(load_part(zipped(top))) == 3


@pytest.mark.parametrize("member", ["../out.png", "/out.png", "a\\..\\..\\out.png", "C:/out.png"])
def test_member_that_points_outside_is_rejected(top, zipped, member):
    with zipfile.ZipFile(zipped(top), "a") as archive:
        archive.writestr(member, b"")
    with pytest.raises(HandBenchError, match="points outside"):
        load_part(archive.filename)


def test_truncated_zip_and_unknown_file_raise_with_names(top, zipped, save, noise):
    archive = zipped(top)
    archive.write_bytes(archive.read_bytes()[:-50])
    with pytest.raises(HandBenchError, match="complete zip"):
        load_part(archive)
    save(top / "training/color/00000 copy.png", noise(0))
    with pytest.raises(HandBenchError, match=r"00000 copy\.png is not part of RHD"):
        load_part(top)


def test_all_damaged_frames_are_listed_and_nothing_is_cached(top, save, home):
    image = top / "training/color/00001.png"
    image.write_bytes(image.read_bytes()[:200])
    save(top / "training/mask/00002.png", np.full((16, 16), 34, np.uint8))
    save(top / "evaluation/mask/00000.png", np.zeros((8, 16), np.uint8))
    with pytest.raises(HandBenchError, match=r"(?s)3 issues.*00001\.png cannot.*id 34.*mask is 16x8"):
        load_part(top, None)
    assert not list(home.rglob("*.arrow"))


def test_map_filter_and_pickling_keep_the_samples_and_schema(root, noise):
    dataset = load_part(root).filter(lambda sample: sample["id"] != "00000")
    dataset = pickle.loads(pickle.dumps(dataset.map(lambda sample: {"width": sample["image"].width})))
    assert (list(dataset["id"]), list(dataset["width"])) == (["00001", "00002"], [16, 16])
    assert np.array_equal(dataset[1]["image"], noise(2, (16, 16)))
    assert SplitInfo.of(dataset).schema == get_schema("finger")


def test_saved_split_loads_again(root, tmp_path, noise):
    load_part(root).save_to_disk(tmp_path / "saved")
    saved = datasets.load_from_disk(tmp_path / "saved")
    assert np.array_equal(saved[2]["image"], noise(2, (16, 16)))


def test_mask_mapped_to_int64_reads_back_as_the_same_uint8_ids(top):
    with pytest.warns(UserWarning, match="Downcasting"):
        dataset = load_part(top).map(lambda _: {"mask": np.array([[0, 33, 255]], np.int64)})
    mask = next(iterate_samples(dataset)).mask()
    assert (mask.dtype, mask.tolist()) == (np.uint8, [[0, 33, 255]])


def test_address_saved_by_version_0_1_still_opens(top, zipped, noise):
    member = f"hand-bench-zip://{quote(str(zipped(top)), safe='')}/RHD_published_v2/training/color/00001.png"
    mirror = f"hand-bench-zip://mirror/{quote(member, safe='')}.png"
    dataset = datasets.Dataset.from_dict({"image": [member, mirror]}).cast_column("image", datasets.Image())
    assert np.array_equal(dataset[0]["image"], noise(1, (16, 16)))
    assert np.array_equal(dataset[1]["image"], noise(1, (16, 16))[:, ::-1])


def test_loader_workers_read_the_right_frames(root, noise):
    import torch

    dataset = load_part(root).with_transform(to_arrays)
    assert dataset[0]["image"].shape == (16, 16, 3)  # the parent has the zip open when the workers start
    context = "fork" if sys.platform == "linux" else None
    batches = list(torch.utils.data.DataLoader(dataset, 2, num_workers=2, multiprocessing_context=context))
    assert np.array_equal(torch.cat([b["image"] for b in batches]), [noise(n, (16, 16)) for n in range(3)])
    assert (batches[0]["mask"].shape, batches[0]["mask"].dtype) == ((2, 16, 16), torch.uint8)


def test_real_frames(samples):
    splits = load_part(samples / "data/rhd", None, name="rhd-parsing")
    assert splits.num_rows == {"train": 204, "test": 104}
    assert splits["train"][0]["image"].size == splits["train"][0]["mask"].size == (320, 320)
