import json
import sys
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import zoo
from hand_bench import ConfusionMatrix, get_schema, load, read_image, read_labelme
from zoo.annotation import annotate


@pytest.fixture
def images(tmp_path):
    directory = tmp_path / "photos"
    (directory / "day 2").mkdir(parents=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    for seed, name in enumerate(["a.jpg", "day 2/b.v1.JPG"]):
        pixels = np.random.default_rng(seed).integers(0, 256, (48, 64, 3), np.uint8)
        Image.fromarray(pixels).save(directory / name, exif=exif)
    return directory


@pytest.fixture
def draft(cli, model):
    return lambda directory, *more: cli("annotate", directory, "--model", model, "--no-open", *more)


def test_drafts_match_predictions_and_are_flagged(images, draft, model):
    assert draft(images)[0] == 0
    dataset = load("folder", "all", root=images)
    assert (sorted(dataset["id"]), list(dataset["model_labelled"])) == (["a", "day 2/b.v1"], [True, True])
    matrix = ConfusionMatrix(14)
    for sample in dataset:
        assert sample["image"].size == (48, 64)
        matrix.update(truth=zoo.predict(zoo.get(model), sample["image"]), prediction=np.array(sample["mask"]))
    assert matrix.miou >= 0.95


def test_draft_round_trips_mask(images):
    mask = np.zeros((64, 48), np.uint8)
    mask[10:60, 5:40], mask[2:30, 8:11], mask[40:55, 15:30] = 3, 4, 0
    annotate.write_draft(images, images / "a.jpg", mask, get_schema("finger"))
    matrix = ConfusionMatrix(14)
    matrix.update(truth=mask, prediction=read_labelme(images / "a.json", "finger")[1])
    assert np.nanmin(matrix.iou) >= 0.95


@pytest.mark.parametrize("name", ["a.jpg", "a.webp", "a.png"])
def test_draft_ignores_xmp_orientation_as_labelme_does(tmp_path, name):
    pixels = np.zeros((32, 48, 3), np.uint8)
    pixels[:16, :16] = 255
    xmp, info = '<x tiff:Orientation="3"/>', PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", xmp)
    Image.fromarray(pixels).save(tmp_path / name, xmp=xmp.encode(), pnginfo=info)
    assert read_image(tmp_path / name).getpixel((0, 0)) == (0, 0, 0)
    path, image = annotate.read_for_labelme(tmp_path / name)
    annotate.write_draft(tmp_path, path, (np.asarray(image)[..., 0] > 127).view(np.uint8), get_schema("hand"))
    (sample,) = load("folder", "all", root=tmp_path)
    assert np.array_equal(sample["mask"], pixels[..., 0] > 0)
    assert np.array_equal(np.asarray(sample["image"])[..., 0] > 127, pixels[..., 0] > 0)


def test_images_that_labelme_cannot_show_get_jpeg_copies(tmp_path, draft):
    image = Image.new("RGB", (48, 32), "tan")
    for name in ("a.avif", "b.jp2", "c.mpo", "d.jpe"):
        image.save(tmp_path / name)
    image.convert("CMYK").save(tmp_path / "e.jpg")
    for name, shape in (("f.png", (32, 48)), ("g.png", (32, 48, 3))):
        cv2.imwrite(str(tmp_path / name), np.full(shape, 800, np.uint16))
    originals = sorted(tmp_path.iterdir())
    assert "Drafted 7 " in draft(tmp_path)[1]
    for path in originals:
        copy = Image.open(tmp_path / json.loads(path.with_name(f"{path.name}.json").read_text())["imagePath"])
        assert (copy.format, copy.mode) == ("JPEG", "RGB")
        assert np.allclose(copy, read_image(path), atol=3)
    assert "Drafted 0 and kept 7" in draft(tmp_path)[1]


def test_existing_annotations_are_never_touched(images, draft):
    (images / "a.json").write_text("half typed")
    (images / "apart").mkdir()
    (images / "apart/b.json").write_text(json.dumps({"shapes": [], "imagePath": "..\\day 2\\b.v1.JPG"}))
    status, out, _ = draft(images)
    assert status == 0
    assert "Drafted 0 and kept 2" in out
    assert (images / "a.json").read_text() == "half typed"
    assert not list((images / "day 2").glob("*.json"))


def test_directory_with_masks_is_rejected(images, draft):
    (images / "day 2").rename(images / "images")
    (images / "masks").mkdir()
    assert "labelled already" in draft(images)[2]
    assert "ground truth" in draft(images / "images")[2]
    assert not list(images.rglob("*.json"))


def test_coarser_schema_persists_for_directory(images, draft):
    assert draft(images, "--schema", "hand")[0] == 0
    assert get_schema(images / "schema.json").name == "hand"
    assert {s["label"] for s in json.loads((images / "a.json").read_text())["shapes"]} <= {
        "background",
        "hand",
    }
    assert "is labelled in schema 'hand'" in draft(images, "--schema", "finger")[2]


def test_bad_files_are_named_and_the_rest_drafted(images, draft):
    for name in ("a.png", "0.png", "broken.mp4", "raw.dng"):
        (images / name).touch()
    status, out, err = draft(images)
    assert status == 1
    assert "Drafted 2 " in out
    assert all(
        text in err for text in ("share one LabelMe file", "0.png is empty", "broken.mp4", "raw.dng")
    ), err
    assert (images / "a.json").exists()


def test_unavailable_device_is_named(images, draft):
    assert "Device 'cuda:99' cannot be used" in draft(images, "--device", "cuda:99")[2]


def test_video_is_sampled_once(tmp_path, draft, make_video):
    make_video(tmp_path / "clip.avi", range(0, 1200, 100), codec="mpeg4")
    assert draft(tmp_path / "clip.avi", "--every", "0.5")[0] == 0
    frames = sorted((tmp_path / "clip").glob("*.jpg"))
    assert [path.stem for path in frames] == ["clip_000000", "clip_000005", "clip_000010"]
    assert np.asarray(read_labelme(frames[0].with_suffix(".json"), "finger")[0])[0, 0].argmax() == 0
    frames[1].unlink()
    assert "Drafted 0 and kept 2" in draft(tmp_path)[1]
    (tmp_path / "clip/.video").unlink()  # as in folders from version 0.1
    assert "Drafted 0 and kept 2" in draft(tmp_path)[1]


def test_frames_are_upright_with_square_pixels(tmp_path, draft, make_video, picture):
    make_video(tmp_path / "flipped.mp4", turn=(180, True))
    make_video(tmp_path / "wide.mp4", aspect=Fraction(3, 2))
    assert draft(tmp_path)[0] == 0
    assert (
        np.abs(np.asarray(Image.open(tmp_path / "flipped/flipped_000000.jpg"), int) - picture[::-1]).mean()
        < 6
    )
    assert Image.open(tmp_path / "wide/wide_000000.jpg").size == (96, 48)


@pytest.mark.parametrize("one_came_first", [False, True])
def test_videos_that_share_a_stem_are_both_sampled_once(tmp_path, draft, make_video, one_came_first):
    make_video(tmp_path / "clip.mp4")
    if one_came_first:
        draft(tmp_path)
    make_video(tmp_path / "clip.mov", (0, 1000))
    assert draft(tmp_path)[0] == 0
    assert "Drafted 0 and kept 3" in draft(tmp_path)[1]


def test_truncated_video_leaves_no_frames_until_restored(tmp_path, draft, make_video, cut_video):
    clip = cut_video(make_video(tmp_path / "clip.mkv", range(0, 3000, 100)), 15)
    assert "truncated" in draft(clip)[2]
    assert [path.name for path in tmp_path.iterdir()] == ["clip.mkv"]
    make_video(clip, range(0, 3000, 100))
    assert "Drafted 3 " in draft(clip)[1]


@pytest.mark.skipif(sys.platform == "win32", reason="the mock is a shell script")
def test_labelme_is_launched_with_the_label_list(images, cli, model, tmp_path, monkeypatch):
    program = tmp_path / "labelme"
    program.write_text('#!/bin/sh\ncp "$3" "$1/seen.txt"\n')
    program.chmod(0o755)
    monkeypatch.setattr(annotate, "find_labelme", lambda: str(program))
    assert cli("annotate", images, "--model", model)[0] == 0
    assert (images / "seen.txt").read_text().split() == [*get_schema("finger").names, "__ignore__"]
    monkeypatch.setattr(annotate, "find_labelme", lambda: None)
    assert "pip install labelme" in cli("annotate", images)[1]


def test_prepare_names_image_that_shares_stem(images, draft, cli):
    Image.new("RGB", (64, 48)).save(images / "a.png")
    draft(images)
    assert "a.png" in "".join(cli("prepare", "folder", images)[2].split())
