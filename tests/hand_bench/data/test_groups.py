import hashlib
import io
import random

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

from hand_bench import HandBenchError, load, read_image
from hand_bench.data import groups
from hand_bench.data.groups import (
    TrainingFrameIndex,
    assign_default_splits,
    compute_frame_groups,
    group_frames,
)
from hand_bench.data.splits import Sample, SplitInfo
from hand_bench.io.fingerprints import compute_fingerprint, group_fingerprints


def make_scene(seed, frame_index=None, pan=0):
    """A textured scene. With `frame_index`, a hand crosses it and the camera pans."""
    cells = np.random.default_rng(seed).integers(0, 256, (12, 48, 3), np.uint8)
    left = pan * (frame_index or 0)
    image = Image.fromarray(cells).resize((480, 120), Image.Resampling.BICUBIC)
    image = image.crop((left, 0, left + 160, 120))
    if frame_index is not None:
        image.paste((230, 180, 150), (9 * frame_index, 40, 9 * frame_index + 40, 90))
    return image


def assign_splits(images):
    frame_groups = group_frames(list(images), list(map(compute_fingerprint, images.values())))
    return dict(zip(images, assign_default_splits(list(images), frame_groups), strict=True))


@pytest.fixture
def add_frame(tmp_path, save):
    def write(name, image, **options):
        save(tmp_path / "images" / f"{name}.jpg", np.asarray(image), **options)
        save(tmp_path / "masks" / f"{name}.png", np.ones(image.size[::-1], np.uint8))

    return write


def load_split_by_id(root):
    splits = load("folder", root=root, schema="hand")
    return {name: split for split, dataset in splits.items() for name in dataset["id"]}


@pytest.mark.parametrize("pan", [0, 8])
@pytest.mark.parametrize(
    "pattern",
    ["{0}_frame_{1:04}", "{0}frame{1}", "{0}/{1:06}", "{0}/frame_{1:06}", "{0}_mp4-{1}_jpg.rf.{2}"],
)
def test_each_clip_is_one_group_whatever_its_frame_names(pattern, pan):
    clips = [
        {
            pattern.format(f"vid{'ABC'[seed]}", index, hash((seed, index))): make_scene(seed, index, pan)
            for index in range(12)
        }
        for seed in range(3)
    ]
    splits = assign_splits(clips[0] | clips[1] | clips[2])
    assert [len({splits[name] for name in clip}) for clip in clips] == [1, 1, 1]
    assert set(splits.values()) == {"train", "test"}


def test_frames_with_random_name_prefixes_are_grouped_by_scene():
    frames = [(seed, index) for seed in range(5) for index in range(12)]
    ids = [f"{hashlib.md5(str(frame).encode()).hexdigest()[:8]}-frame" for frame in frames]
    labels = group_frames(ids, [compute_fingerprint(make_scene(*frame)) for frame in frames])
    assert [len(set(labels[start : start + 12])) for start in range(0, 60, 12)] == [1] * 5
    assert len(set(labels)) == 5


def test_separate_images_with_frame_numbers_are_separate_groups():
    splits = assign_splits({f"img_{seed:06}": make_scene(seed) for seed in range(60)})
    assert 6 <= list(splits.values()).count("test") <= 18


def test_default_split_is_independent_of_order_and_of_unrelated_images():
    images = {f"photo {seed}": make_scene(seed) for seed in range(40)}
    expected = assign_splits(dict(list(images.items())[:20]))
    shuffled = assign_splits(dict(random.Random(0).sample(list(images.items()), 40)))
    assert {name: shuffled[name] for name in expected} == expected


def test_default_split_hashes_the_same_keys_as_release_0_2():
    images = {f"day/{seed}": make_scene(seed) for seed in range(20)}
    images |= {f"c{seed}_{index:06}": make_scene(seed, index) for seed in range(20, 30) for index in range(3)}
    images |= {f"v{seed // 2}/v{seed // 2}_{seed:06}": make_scene(seed) for seed in range(30, 50)}
    for name, split in assign_splits(images).items():
        key = name.rpartition("/")[2].partition("_")[0]
        fraction = int.from_bytes(hashlib.sha256(f"folder:{key}".encode()).digest()[:6]) / 2**48
        assert split == ("test" if fraction < 0.2 else "train")


def test_single_clip_has_no_test_split_and_own_lists_report_dividing_it(tmp_path, add_frame, cli):
    for index in range(12):
        add_frame(f"frame_{index:04}", make_scene(0, index))
    assert set(load_split_by_id(tmp_path).values()) == {"train"}
    with pytest.raises(HandBenchError, match=r"same scene.*test\.txt"):
        load("folder", "test", root=tmp_path, schema="hand")
    (tmp_path / "test.txt").write_text("frame_0011")
    status, _, err = cli("prepare", "folder", tmp_path, "--schema", "hand")
    assert status == 0, err
    assert "frame_0000 (train) and frame_0011 (test)" in err
    assert [SplitInfo.of(split).shared_scene_count for split in load("folder").values()] == [11, 1]


def test_copies_and_mirrors_join_the_split_of_their_original(tmp_path, add_frame):
    for seed in range(12):
        add_frame(f"f{seed:02}", make_scene(seed), quality=95)
    before = load_split_by_id(tmp_path)
    assert set(before.values()) == {"train", "test"}
    for seed in range(12):
        add_frame(f"f{seed:02} (1)", make_scene(seed), quality=60)
        add_frame(f"small {seed}", ImageOps.mirror(make_scene(seed).resize((120, 90))))
    after = load_split_by_id(tmp_path)
    for seed, (name, split) in enumerate(sorted(before.items())):
        assert {after[name], after[f"{name} (1)"], after[f"small {seed}"]} == {split}


def test_groups_of_a_loaded_split_are_cached_and_ignore_transforms(tmp_path, add_frame, monkeypatch):
    for name, image in {"a1": (0, 0), "a2": (0, 1), "b": (1,), "c": (2,)}.items():
        add_frame(name, make_scene(*image))
    (tmp_path / "test.txt").write_text("a1\na2\nb\nc")
    dataset = load("folder", "test", root=tmp_path, schema="hand")
    assert compute_frame_groups(dataset.with_transform(lambda batch: {})) == ["a1", "a1", "b", "c"]
    assert compute_frame_groups(dataset) == ["a1", "a1", "b", "c"]
    monkeypatch.delattr(groups, "compute_fingerprint")
    assert compute_frame_groups(load("folder", "test", root=tmp_path, schema="hand"))[1] == "a1"


def test_training_frame_index_finds_mirrors_and_shared_scenes():
    index = TrainingFrameIndex([compute_fingerprint(make_scene(seed, 0)) for seed in range(4)])
    ImageOps.mirror(make_scene(2, 0)).save(file := io.BytesIO(), "JPEG")
    images = [read_image(file.getvalue()), make_scene(2, 5), make_scene(9)]
    assert [index.contains(Sample({}), image) for image in images] == [True, False, False]
    assert index.find_shared_scenes(list(map(compute_fingerprint, images))) == [True, True, False]


def test_real_photographs_are_separate_and_real_clips_are_one_group_each(samples):
    photographs = map(read_image, sorted((samples / "data/real/whole").rglob("*.jpg"))[:60])
    assert len(set(group_fingerprints(list(map(compute_fingerprint, photographs))))) == 60
    clips = dict.fromkeys((samples / "data/ti1k/evaluation").glob("*/*.mp4"), 1)  # a head-mounted camera
    for path, step in {**clips, samples / "data/real/webcam.mp4": 60}.items():
        video = cv2.VideoCapture(str(path))
        frames = [
            video.retrieve()[1][..., ::-1] for index in range(600) if video.grab() and index % step == 0
        ]
        assert set(group_fingerprints([compute_fingerprint(Image.fromarray(frame)) for frame in frames])) == {
            0
        }
