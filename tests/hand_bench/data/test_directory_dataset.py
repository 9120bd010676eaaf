import json
import pickle
import re
import shutil
from dataclasses import replace

import datasets
import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, Schema, get_schema, load, read_image, score, write_mask
from hand_bench.data.dump import dump_split
from hand_bench.data.splits import Sample, SplitInfo, _lock_table, iterate_samples


def load_ids_by_split(root, **options):
    splits = load("folder", root=root, **{"schema": "finger", **options})
    return {split: list(dataset["id"]) for split, dataset in splits.items()}


@pytest.fixture
def pairs(tmp_path, write_pair):
    root = tmp_path / "set"
    for seed, name in enumerate(["a", "b #1", "c.v2", "é"]):
        write_pair(root, name, seed)
    return root


def test_id_masks_load_from_a_directory_its_parent_or_a_zip(pairs, zipped, noise):
    (pairs / "keypoints.json").write_text('[{"id": "a", "shapes": 1}]')
    (pairs / "keypoints.jsonl").write_text("{}\n{}\n")
    (pairs / "README.md").write_text("About")
    (pairs / "masks/._a.png").write_bytes(b"metadata")
    for root in (pairs, pairs.parent, zipped(pairs)):
        dataset = load("folder", "all", root=root, schema="finger")
        assert dataset.column_names == ["id", "image", "mask"]
        assert sorted(dataset["id"]) == ["a", "b #1", "c.v2", "é"]
        sample = dataset.sort("id")[1]
        assert np.array_equal(sample["image"], noise(1))
        assert np.asarray(sample["mask"])[0, :2].tolist() == [2, 0]


def test_schema_json_names_the_ids_and_merges_to_a_coarser_schema(pairs):
    with pytest.raises(HandBenchError, match="--schema"):
        load("folder", root=pairs)
    (pairs / "schema.json").write_text(json.dumps(get_schema("finger").to_json()))
    assert SplitInfo.of(load("folder", "all", root=pairs)).schema.name == "finger"
    assert np.max(load("folder", "all", root=pairs, schema="sides")[0]["mask"]) == 1
    with pytest.raises(HandBenchError, match="does not merge"):
        load("folder", root=pairs, schema="parsing")


def test_custom_schema_matches_labelme_labels(tmp_path, write_labelme):
    write_labelme(tmp_path / "a.json", [("Glove", [[1, 1], [4, 4]], "rectangle")])
    (tmp_path / "labels.json").write_text('{"mitt": "glove"}')
    dataset = load("folder", "all", root=tmp_path, schema=Schema("work", ["background", "skin", "glove"]))
    assert (len(dataset), np.sum(dataset[0]["mask"])) == (1, 32)


def test_hashed_split_is_fixed_and_new_files_move_none(tmp_path, write_pair):
    for number in range(12):
        write_pair(tmp_path, str(number), number)
    before = load_ids_by_split(tmp_path)
    assert before["test"] == ["10", "3", "4", "8"]
    for number in range(12):
        write_pair(tmp_path, f"later/{number}_mirror", 100 + number)
    after = load_ids_by_split(tmp_path)
    for split, names in before.items():
        assert set(after[split]) == {*names, *(f"later/{name}_mirror" for name in names)}


@pytest.mark.parametrize(
    "text",
    ["b #1\né", "\ufeff\r\n b #1 \r\n\r\ne\u0301\r\n", '# held out\n"images\\b #1.png"\n./images/é.JPG\né\n'],
)
def test_split_list_accepts_bom_line_endings_and_paths(pairs, text):
    (pairs / "test.txt").write_bytes(text.encode())
    assert load_ids_by_split(pairs) == {"train": ["a", "c.v2"], "test": ["b #1", "é"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test.lst", "images/b #1.png masks/b #1.png\nimages/é.png\tmasks/é_gt.png\n"),
        ("test.csv", "image,notes\nb #1.png,blurred\né.png,\n"),
        ("test.csv", ",split,file_name\n0,test,b #1.png\n1,Test,é.png\n"),
        ("test.txt.txt", "b #1\né\n"),
        ("Test.csv", 'image,mask\n"images/b #1.png","masks/b #1.png"\né.png;é.png\n'),
        ("test.txt", "b #1\né  # the hard one\n# images/a.png\n#images/c.v2.png\n"),
    ],
)
def test_split_list_accepts_columns_headers_and_comments(pairs, name, text):
    (pairs / name).write_text(text, encoding="utf-8")
    assert load_ids_by_split(pairs) == {"train": ["a", "c.v2"], "test": ["b #1", "é"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("test_list.txt", "a.png"),
        ("test (1).txt", "a"),
        ("splits.json", '{"test": ["a"]}'),
        ("TestImages.txt", "a.png"),
        ("holdout.txt", "a"),
        ("metadata.csv", "file_name,split\r\nimages/a.png,Test\r\nimages/é.png,Train\r\n"),
        ("test.xlsx", "PK"),
        ("test.npy", "NUMPY"),
        ("splits.pkl", "."),
        ("dev.txt", "a"),
        ("dataset.json", '{"fold": {"a": 1}}'),
        ("metadata.jsonl", '{"file_name": "a.png", "split": "test"}\n'),
        ("train.csv", "image,split\na.png,test\né.png,train\nb #1.png,train\nc.v2.png,train"),
        ("train.csv", "image,split\na.png,holdout\né.png,train\nb #1.png,train\nc.v2.png,train"),
        ("train.txt", "a test\né train"),
        ("test.txt", "a.png, c.v2.png"),
    ],
)
def test_unread_or_invalid_split_file_raises_with_its_name(pairs, name, text):
    (pairs / name).write_bytes(text.encode())
    with pytest.raises(HandBenchError, match=re.escape(name)):
        load_ids_by_split(pairs, partial=True)


def test_default_split_option_ignores_unread_files_and_documentation_needs_no_option(pairs, cli):
    expected = load_ids_by_split(pairs)
    for name in ("README.roboflow.txt", "notes.md", "train.py"):
        (pairs / name).write_text("a")
    assert load_ids_by_split(pairs) == expected
    (pairs / "val.txt").write_text("")
    (pairs / "about.csv").write_text("a.png,outdoors\n")
    with pytest.raises(HandBenchError, match=r"about\.csv.*--default-split"):
        load_ids_by_split(pairs)
    (pairs / "val.txt").unlink()
    assert load_ids_by_split(pairs, default_split=True) == expected
    assert cli("prepare", "folder", pairs, "--schema", "finger", "--default-split")[0] == 0
    assert load_ids_by_split(pairs) == expected


def test_empty_test_list_is_named_as_the_cause(pairs, cli):
    (pairs / "test.txt").write_text("# none yet\n")
    status, _, err = cli("prepare", "folder", pairs, "--schema", "finger")
    assert status == 0
    assert "test.txt lists no frames" in " ".join(err.split())
    assert "scene" not in err


def test_prepared_schema_states_what_the_masks_hold(pairs, cli):
    assert cli("prepare", "folder", pairs, "--schema", "finger")[0] == 0
    assert np.max(load("folder", "all", root=pairs, schema="sides")[0]["mask"]) == 1
    with pytest.raises(HandBenchError, match="'finger' does not merge into 'parts'"):
        load("folder", "all", root=pairs, schema="parts")
    assert cli("prepare", "folder", pairs, "--schema", "parts")[0] == 0
    assert SplitInfo.of(load("folder", "all")).schema.name == "parts"


@pytest.mark.parametrize("output", [".", "export", "masks", ".."])
def test_dump_rejects_an_output_that_overlaps_its_source(pairs, cli, output):
    expected = {path: path.read_bytes() for path in pairs.rglob("*.png")}
    arguments = ["--root", pairs, "--schema", "sides", "--split", "all", "--overwrite"]
    status, _, err = cli("dump", "folder", *arguments, "--out", pairs / output)
    assert (status, "the input" in err) == (1, True)
    assert {path: path.read_bytes() for path in pairs.rglob("*.png")} == expected


def test_dump_records_point_labels(tmp_path, make_dataset, write_pair):
    dataset = make_dataset({"a": [[2, 255]]})
    dump_split(dataset, replace(SplitInfo.of(dataset), at_points=True), tmp_path / "points")
    assert SplitInfo.of(load("folder", "all", root=tmp_path)).at_points
    write_pair(tmp_path / "full", "b", 0)
    with pytest.raises(HandBenchError, match="points is labelled at points"):
        load("folder", "all", root=tmp_path)


def test_table_in_use_survives_a_reload_and_an_unused_one_is_removed(pairs, home):
    first = load("folder", "all", root=pairs, schema="finger")
    load("folder", "all", root=pairs, schema="finger", masks="ids")
    assert len(pickle.loads(pickle.dumps(first))) == 4  # as a loader worker reopens it
    _lock_table.cache_clear()  # as when the process ends
    load("folder", "all", root=pairs, schema="finger", masks="colours")
    assert len(list(home.rglob("*.arrow"))) == 1


def test_split_syntax_and_dataset_names_follow_the_datasets_library(pairs):
    def load_ids(split):
        return list(load("Folder", split, root=pairs, schema="Finger")["id"])

    (pairs / "test.txt").write_text("a")
    (pairs / "val.txt").write_text("é")
    assert load_ids("validation") == load_ids(datasets.Split.VALIDATION) == ["é"]
    assert load_ids("train[:50%]") == ["b #1"]
    assert load_ids("train[-1:] + test") == ["c.v2", "a"]
    assert [len(each) for each in load("folder", ["train", "test"], root=pairs, schema="finger")] == [2, 1]
    info = SplitInfo.of(load("folder", "train[:1]+test", root=pairs, schema="finger"))
    assert (info.split, info.size) == ("train+test", 3)
    for invalid in ("train[:x]", "train[:200%]", "train[2:]", "", "train+"):
        with pytest.raises(HandBenchError, match="split="):
            load_ids(invalid)


def test_split_lists_must_assign_each_frame_once(pairs):
    (pairs / "train.txt").write_text("a\nc.v2\n")
    (pairs / "test.txt").write_text("a\né\nzebra\n")
    with pytest.raises(HandBenchError, match="3 issues") as caught:
        load_ids_by_split(pairs)
    for issue in ("'a' is in both", "lists 'zebra'", "b #1.png: in no split"):
        assert issue in str(caught.value)


@pytest.mark.parametrize("layout", ["{split}/{kind}", "{kind}/{split}"])
def test_split_subdirectories_may_reuse_names(tmp_path, save, noise, layout):
    for seed, split in enumerate(["train", "validation", "Test"]):
        save(tmp_path / layout.format(split=split, kind="images") / "0.png", noise(seed))
        save(tmp_path / layout.format(split=split, kind="masks") / "0.png", np.full((12, 16), seed, np.uint8))
    assert load_ids_by_split(tmp_path) == {"train": ["0"], "val": ["0"], "test": ["0"]}
    assert np.max(load("folder", "test", root=tmp_path, schema="finger")[0]["mask"]) == 2
    assert list(load("folder", "all", root=tmp_path, schema="finger")["id"]) == ["train/0", "val/0", "test/0"]


@pytest.mark.parametrize(("train", "test"), [("train_set", "test_set"), ("Train2024", "hands val")])
def test_split_directories_with_other_names_are_not_mixed(tmp_path, write_pair, train, test):
    write_pair(tmp_path / train, "a", 0)
    write_pair(tmp_path / "day 2", "b", 1)
    assert sum(map(len, load_ids_by_split(tmp_path).values())) == 2
    write_pair(tmp_path / test, "c", 2)
    with pytest.raises(HandBenchError, match=f"'{train}' and '{test}'.*Rename"):
        load_ids_by_split(tmp_path)
    assert len(load("folder", "all", root=tmp_path, schema="finger")) == 3
    (tmp_path / "test.txt").write_text("c")
    assert load_ids_by_split(tmp_path)["test"] == [f"{test}/c"]


def test_directory_is_read_through_each_symbolic_link(tmp_path, write_pair):
    root = tmp_path / "set"
    for seed, split in enumerate(["train", "test"]):
        write_pair(tmp_path / "pool", split[:2], seed)
        (root / split / "masks").mkdir(parents=True)
        shutil.copy(tmp_path / f"pool/masks/{split[:2]}.png", root / split / "masks")
        (root / split / "images").symlink_to(tmp_path / "pool/images")
    (root / "train/back").symlink_to(root)
    assert load_ids_by_split(root, partial=True) == {"train": ["tr"], "test": ["te"]}


def test_map_cache_is_separate_for_each_split(pairs):
    (pairs / "test.txt").write_text("a\né")
    splits = load("folder", root=pairs, schema="finger").map(lambda id: {"copy": id}, input_columns="id")
    assert [list(split["copy"]) for split in splits.values()] == [["b #1", "c.v2"], ["a", "é"]]


def test_image_or_its_mirror_in_two_splits_is_rejected(pairs, write_pair, save, noise):
    (pairs / "test.txt").write_text("a\n")
    save(pairs / "images/é.png", noise(0), compress_level=0)
    with pytest.raises(HandBenchError, match=r"é\.png \(train\) and .*a\.png \(test\) are the same image"):
        load_ids_by_split(pairs)
    assert len(load("folder", "all", root=pairs, schema="finger")) == 4
    write_pair(pairs, "é", 3)
    write_pair(pairs, "a_mirror", 9)
    assert load_ids_by_split(pairs)["test"] == ["a", "a_mirror"]
    (pairs / "train.txt").write_text("a_mirror\nb #1\nc.v2\né")
    with pytest.raises(HandBenchError, match="is the mirror of"):
        load_ids_by_split(pairs)


def test_missing_mask_needs_partial_and_is_recorded(pairs):
    (pairs / "masks/a.png").unlink()
    with pytest.raises(HandBenchError, match=r"a\.png: no mask.*--partial"):
        load_ids_by_split(pairs)
    dataset = load("folder", "all", root=pairs, schema="finger", partial=True)
    assert (len(dataset), SplitInfo.of(dataset).size) == (3, 4)


def test_table_is_rebuilt_only_after_edit_or_new_mapping(tmp_path, write_labelme, monkeypatch):
    def load_max_id(**options):
        return np.max(load("folder", "all", root=tmp_path, schema="finger", **options)[0]["mask"])

    write_labelme(tmp_path / "a.json")
    assert load_max_id() == 2
    write_labelme(tmp_path / "a.json", [("left_index", [[1, 1], [4, 4]], "rectangle")])
    assert load_max_id(labels={"left_index": "person"}) == 1
    assert load_max_id() == 4
    monkeypatch.setattr("hand_bench.data.labelme.reading.draw_shapes", None)
    assert load_max_id() == 4


def test_model_labelled_frames_are_rejected_as_ground_ground_truth(tmp_path, write_labelme):
    root = tmp_path / "set"
    write_labelme(root / "a.json", flags={"model_labelled": True})
    options = {"root": root, "schema": "finger", "split": "all"}
    write_mask(tmp_path / "predictions/a.png", np.asarray(load("folder", **options)[0]["mask"]))
    with pytest.raises(HandBenchError, match="model-labelled"):
        score(tmp_path / "predictions", "folder", **options)
    write_labelme(root / "a.json", flags={"model_labelled": False})
    assert load("folder", **options)[0]["model_labelled"] is False
    assert score(tmp_path / "predictions", "folder", **options).miou == 1


def test_sixteen_bit_images_are_not_clipped_to_white(pairs, save):
    save(pairs / "images/a.png", np.full((12, 16), 0x4000, np.uint16))
    assert np.max(load("folder", "all", root=pairs, schema="finger").sort("id")[0]["image"]) == 0x40


@pytest.mark.parametrize("name", ["a.avif", "a.jfif", "broken-exif.jpg", "see-through.png"])
def test_datasets_and_read_image_decode_equal_pixels(tmp_path, save, noise, name):
    pixels, options = noise(0, (64, 64)), {}
    if name == "broken-exif.jpg":
        options["exif"] = b"Exif\0\0broken"
    if name == "see-through.png":
        pixels = np.dstack([pixels, pixels[..., 0]])
    save(tmp_path / "images" / name, pixels, **options)
    save((tmp_path / "masks" / name).with_suffix(".png"), np.ones((64, 64), np.uint8))
    dataset = load("folder", "all", root=tmp_path, schema="hand")
    expected = read_image(tmp_path / "images" / name)
    assert np.array_equal(dataset[0]["image"], expected)
    assert np.array_equal(next(iterate_samples(dataset)).image(), expected)


def test_heic_is_converted_on_read(samples, tmp_path, save):
    (tmp_path / "images").mkdir()
    expected = read_image(shutil.copy(samples / "data/faults/pictures/IMG_0001.HEIC", tmp_path / "images"))
    save(tmp_path / "masks/IMG_0001.png", np.ones(expected.size[::-1], np.uint8))
    dataset = load("folder", "all", root=tmp_path, schema="hand")
    assert np.array_equal(dataset[0]["image"], expected)
    assert Sample(dataset.with_format("arrow")[0].to_pylist()[0]).image_bytes().startswith(b"\x89PNG")


def write_palette_mask(path, indices, colours):
    mask = Image.fromarray(np.resize(np.array(indices, np.uint8), (12, 16)))
    mask.putpalette([value for colour in colours for value in colour])
    mask.save(path)


@pytest.mark.parametrize("kind", ["palette", "two colours", "mixed binary"])
def test_ambiguous_masks_raise_until_prepared_with_masks_option(pairs, save, cli, kind):
    black, white, red, green = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
    schema, reading = ("sides", "ids") if kind == "palette" else ("hand", "binary")
    for number, path in enumerate(sorted((pairs / "masks").iterdir())):
        if kind == "palette":
            write_palette_mask(path, [0, 1, 1, 2 * (number % 2)], [black, red, green])
        elif kind == "two colours":
            write_palette_mask(path, [1, 0, 0, 1], [white, black])
        else:
            save(path, np.resize(np.array([0, 1, 1, 0], np.uint8), (12, 16)) * (255 if number % 2 else 1))
    with pytest.raises(HandBenchError, match=f"--masks {reading}.*hand-bench prepare"):
        load_ids_by_split(pairs, schema=schema)
    status, _, err = cli("prepare", "folder", pairs, "--schema", schema, "--masks", reading)
    assert status == 0, err
    for dataset in (load("folder", "all"), load("folder", "all", root=pairs, schema=schema)):
        assert [sample.mask()[0, :3].tolist() for sample in iterate_samples(dataset)] == [[0, 1, 1]] * 4


def test_missing_split_two_layouts_and_no_layout_raise(pairs, write_labelme):
    with pytest.raises(HandBenchError, match="has no frames in a split 'val'"):
        load("folder", "val", root=pairs, schema="finger")
    write_labelme(pairs / "elsewhere/a.json", embed=True)
    with pytest.raises(HandBenchError, match="both masks/ and LabelMe files"):
        load_ids_by_split(pairs)
    shutil.rmtree(pairs / "masks")
    (pairs / "elsewhere/a.json").unlink()
    with pytest.raises(HandBenchError, match="hand-bench annotate"):
        load_ids_by_split(pairs)
