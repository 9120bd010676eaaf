import io
import json
from dataclasses import replace

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import DatasetCard
from PIL import ExifTags, Image, PngImagePlugin

import hand_bench
from hand_bench import load
from hand_bench.data.hub import load as loading
from hand_bench.data.hub import push as hub_push
from hand_bench.data.hub.private_metadata import strip_metadata
from hand_bench.data.registry import DATASETS
from hand_bench.data.splits import SplitInfo, read_column
from hand_bench.errors import HandBenchError
from hand_bench.io.images import read_image
from hand_bench.io.masks import encode_mask, write_mask
from hand_bench.schemas import Schema

pytestmark = pytest.mark.usefixtures("hub")

NAME = "datasets/me/hands"
ADDRESS = f"hf://{NAME}"


def make_image(seed, size=(16, 12)):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (*size[::-1], 3), np.uint8))


def encode_image(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


@pytest.fixture
def root(tmp_path):
    """Five LabelMe frames; the last two are the test split, and the first is model-labelled."""
    from hand_bench.data.labelme.document import MODEL_LABELLED

    directory = tmp_path / "secret-directory"
    directory.mkdir()
    for index in range(5):
        make_image(index).save(directory / f"f{index}.jpg")
        shape = {"label": "left_thumb", "shape_type": "rectangle", "points": [[1, 1], [4 + index, 6]]}
        document = {"imagePath": f"f{index}.jpg", "shapes": [shape], "flags": {MODEL_LABELLED: index == 0}}
        (directory / f"f{index}.json").write_text(json.dumps(document))
    (directory / "test.txt").write_text("f3\nf4\n")
    return directory


@pytest.fixture
def pushed(root, hub):
    hub_push.push_dataset("folder", ADDRESS, root=root, schema="finger")
    return hub.repos[NAME]


def edit_manifest(repo, **changes):
    repo.change({"hand-bench.json": json.dumps(json.loads(repo.files["hand-bench.json"]) | changes).encode()})


def encode_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


def test_round_trip_keeps_names_columns_and_digests(root, hub, cli, monkeypatch):
    monkeypatch.setattr(hub_push, "ROW_GROUP_SIZE", 2)
    monkeypatch.setattr(hub_push, "SHARD_BYTES", 1)
    assert cli("push", "dataset", "folder", "me/hands", "--root", root, "--schema", "finger")[0] == 0
    repo = hub.repos[NAME]
    assert repo.private and sum(name.endswith(".parquet") for name in repo.files) == 3
    for name, data in repo.files.items():
        contents = pq.read_table(io.BytesIO(data)).to_pylist() if name.endswith(".parquet") else data
        assert "secret-directory" not in str(contents) and b"secret-directory" not in data
    card = DatasetCard(repo.files["README.md"].decode())
    assert card.data.license is None and "In train, 1 masks are model-labelled" in card.text
    for split in ("train", "test", "all"):
        local, remote = load("folder", split, root=root, schema="finger"), load(ADDRESS, split)
        assert (SplitInfo.of(remote), remote.features) == (
            replace(SplitInfo.of(local), root=None),
            local.features,
        )
        assert list(remote["model_labelled"]) == list(local["model_labelled"])
        actual, reference = (
            hand_bench.evaluate(lambda image: np.zeros((12, 16), np.uint8), part, allow_model_labelled=True)
            for part in (local, remote)
        )
        assert (reference.digest, reference.image_digest) == (actual.digest, actual.image_digest)
    assert np.max(load(ADDRESS, "test", schema="sides")[0]["mask"]) == 1
    assert set(loading.load_repository(ADDRESS)) == {"train", "test"}


@pytest.mark.parametrize(("split", "sizes"), [(None, {"train": 3, "test": 2}), ("all", {"full": 5})])
def test_datasets_library_reads_pushed_dataset(root, split, sizes):
    hub_push.push_dataset("folder", ADDRESS, split=split, root=root, schema="finger")
    plain = datasets.load_dataset("me/hands")
    assert plain.num_rows == sizes
    reference, actual = plain[next(iter(sizes))][0], load("folder", "train", root=root, schema="finger")[0]
    assert all(np.array_equal(reference[column], actual[column]) for column in ("id", "image", "mask"))


def test_custom_schema_and_partial_size_round_trip(root, hub):
    schema = Schema("mine", ["background", "<b>glove</b> | x", "left_thumb"])
    (root / "test.txt").write_text("f3\nf4\nf5\n")
    hub_push.push_dataset("folder", ADDRESS, root=root, schema=schema, partial=True, licence="cc-by-4.0")
    card = DatasetCard(hub.repos[NAME].files["README.md"].decode())
    assert r"| 1 | &lt;b&gt;glove&lt;/b&gt; \| x |" in card.text and card.data.license == "cc-by-4.0"
    with pytest.raises(HandBenchError, match="2 of its 3 test samples"):
        load(ADDRESS, "test")
    assert SplitInfo.of(load(ADDRESS, "test", partial=True)).schema == schema


@pytest.mark.parametrize("name", [name for name, entry in DATASETS.items() if not entry.redistributable])
def test_push_rejects_rhd_by_name(name, hub, cli):
    status, _, err = cli("push", "dataset", name, "me/hands")
    assert status == 1 and "no right to redistribute" in err and not hub.requests


def test_push_rejects_rhd_directory(tmp_path, hub, cli):
    directory_name, stem = "RHD_published_v2", "renamed"
    write_mask(tmp_path / directory_name / f"masks/{stem}.png", np.full((320, 320), 2, np.uint8))
    (tmp_path / directory_name / "images").mkdir()
    make_image(0, (320, 320)).save(tmp_path / directory_name / f"images/{stem}.png")
    assert cli("prepare", "folder", tmp_path / directory_name, "--schema", "finger")[0] == 0
    status, _, err = cli("push", "dataset", "folder", "me/hands")
    assert status == 1 and "no right to redistribute" in err and not hub.repos


@pytest.mark.parametrize("name", ["rhd-finger", "synth-finger", "ipn-finger", "Synth-Finger"])
def test_manifest_cannot_use_benchmark_name(pushed, name):
    edit_manifest(pushed, dataset=name)
    assert {SplitInfo.of(split).dataset for split in load(ADDRESS).values()} == {ADDRESS}


def test_point_labels_round_trip(hub, monkeypatch, make_dataset):
    split = make_dataset({"a": [[255, 1, 0]]}, "sideless")
    split = replace(SplitInfo.of(split), dataset="ti1k", at_points=True).describe(split)
    monkeypatch.setattr(hub_push, "load_splits", lambda *_: {"test": split})
    hub_push.push_dataset("ti1k", ADDRESS)
    assert SplitInfo.of(load(ADDRESS, "test")) == replace(SplitInfo.of(split), dataset=ADDRESS)


def test_corrupted_shard_raises_then_retry_loads_offline(pushed, hub, go_offline):
    hub.corrupted.add("data/test-00000.parquet")
    with pytest.raises(HandBenchError, match="wrong checksum"):
        load(ADDRESS, "test")
    hub.corrupted.clear()
    assert len(load(ADDRESS, "test")) == 2
    go_offline()
    assert list(load(ADDRESS, "test")["id"]) == ["f3", "f4"]
    with pytest.raises(HandBenchError, match="not in the cache"):
        load(ADDRESS, "train")


def test_load_follows_new_commit_unless_pinned(root, pushed):
    first = pushed.head
    assert len(load(ADDRESS, "test")) == 2
    (root / "test.txt").write_text("f4\n")
    hub_push.push_dataset("folder", ADDRESS, root=root, schema="finger", overwrite=True)
    assert (len(load(ADDRESS, "test")), len(load(f"{ADDRESS}@{first}", "test"))) == (1, 2)


def test_error_names_missing_item(pushed):
    pushed.change({"data/train-00000.parquet": None})
    for address, split, message in (
        ("hf://datasets/me/absent", None, "no such dataset"),
        (f"{ADDRESS}@v9", None, "no such revision"),
        (ADDRESS, "val", "Choose from: train, test, all"),
        (ADDRESS, "train", "has no data/train-00000.parquet"),
    ):
        with pytest.raises(HandBenchError, match=message):
            load(address, split)
    edit_manifest(pushed, format=2)
    with pytest.raises(HandBenchError, match="Upgrade"):
        load(ADDRESS)


def test_repository_without_manifest_loads(hub, go_offline, tmp_path):
    mask = {"bytes": encode_mask(np.full((12, 16), 3, np.uint8)), "path": None}
    row = {"image": {"bytes": encode_image(make_image(0)), "path": "a.png"}, "mask": mask, "person": 7}
    make_image(0).save(tmp_path / "local.png")
    files = {
        "data/train-00000-of-00001.parquet": encode_parquet([row]),
        "data/validation-00000-of-00001.parquet": encode_parquet([row]),
    }
    hub.add(NAME, files)
    with pytest.raises(HandBenchError, match="--schema"):
        load(ADDRESS)
    with pytest.raises(HandBenchError, match="holds id 3"):
        load(ADDRESS, schema="hand")
    assert list(load(ADDRESS, "all", schema="finger")["id"]) == ["train/a", "val/a"]
    for index, (data, message) in enumerate(
        [
            (
                encode_parquet([row | {"image": {"bytes": None, "path": str(tmp_path / "local.png")}}]),
                "embedded",
            ),
            (encode_parquet([{"text": "a"}]), "image and mask"),
            (b"<html>", "as Parquet"),
        ]
    ):
        hub.add(f"{NAME}{index}", {"data/train-0.parquet": data})
        with pytest.raises(HandBenchError, match=message):
            load(f"{ADDRESS}{index}", schema="finger")
    go_offline()
    assert loading.load_repository(ADDRESS)["val"][0]["person"] == 7


def test_card_decides_splits_and_only_requested_split_is_fetched(hub):
    def encode_rows(*names):
        mask = {"bytes": encode_mask(np.ones((12, 16), np.uint8)), "path": None}
        return encode_parquet(
            [{"image": {"bytes": encode_image(make_image(0)), "path": name}, "mask": mask} for name in names]
        )

    data_files = [
        {"split": "train", "path": "data/train-0*"},
        {"split": "test", "path": "data/train-heldout-*"},
    ]
    card = f"---\nconfigs: {json.dumps([{'config_name': 'default', 'data_files': data_files}])}\n---\n"
    files = {"data/train-0.parquet": encode_rows("a", "b"), "data/train-heldout-0.parquet": encode_rows("c")}
    hub.add(NAME, files | {"README.md": card.encode()})
    assert list(load(ADDRESS, "test", schema="hand")["id"]) == ["c"]
    assert not any("train-0.parquet" in path for _, path in hub.requests)
    assert list(load(ADDRESS, "train", schema="hand")["id"]) == ["a", "b"]


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_strip_metadata_keeps_pixels(kind):
    exif, notes = Image.Exif(), PngImagePlugin.PngInfo()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "secret"
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "secret"}
    notes.add_text("File", "/home/secret")
    data = encode_image(make_image(0), kind, exif=exif, pnginfo=notes, comment="secret", xmp=b"secret")
    stripped = strip_metadata(data + b"secret" * (kind == "JPEG"), "a photo")
    assert b"secret" in data and b"secret" not in stripped
    assert np.array_equal(read_image(stripped), read_image(data))
    assert Image.open(io.BytesIO(stripped)).format == ("JPEG" if kind == "JPEG" else "PNG")
    assert strip_metadata(stripped, "a photo") == stripped


def test_push_removes_exif_artist(root, hub):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Ann"
    make_image(3).save(root / "f3.jpg", exif=exif)
    hub_push.push_dataset("folder", ADDRESS, root=root, schema="finger")
    first, second = (image["bytes"] for image in read_column(load(ADDRESS, "test"), "image"))
    assert b"Ann" not in first and second == (root / "f4.jpg").read_bytes()
