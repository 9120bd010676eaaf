import io

import numpy as np
import pytest
from PIL import Image, ImageOps

from hand_bench import HandBenchError, read_image
from hand_bench.io.fingerprints import FingerprintIndex, compute_fingerprint, group_fingerprints


def make_scene(seed, hand_at=100):
    rng = np.random.default_rng(seed)
    room = Image.fromarray(rng.integers(0, 120, (12, 16, 3), np.uint8)).resize((640, 480))
    room.paste((230, 180, 150), (hand_at, 200, hand_at + 30, 240))
    return room


def re_encode(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return read_image(file.getvalue())


@pytest.mark.parametrize(
    "copy",
    [
        lambda image: re_encode(image, "JPEG", quality=40),
        lambda image: re_encode(image, "WEBP"),
        lambda image: re_encode(image.resize((427, 320)), "JPEG"),
        lambda image: image.convert("L"),
    ],
)
def test_index_matches_re_encoded_image(copy):
    index = FingerprintIndex(compute_fingerprint(make_scene(seed)) for seed in range(4))
    assert index.matches(compute_fingerprint(copy(make_scene(2)))) == [2]
    assert index.matches(compute_fingerprint(copy(make_scene(9)))) == []


def test_fixed_cameras_frames_differ_once_the_hand_has_moved():
    frames = [compute_fingerprint(make_scene(0, hand_at)) for hand_at in range(100, 140, 4)]
    index = FingerprintIndex(frames)
    assert [index.matches(frame) for frame in frames] == [[position] for position in range(10)]


def test_copies_and_mirror_images_share_a_group():
    images = [
        make_scene(0),
        make_scene(1),
        re_encode(make_scene(0), "JPEG"),
        ImageOps.mirror(make_scene(1)),
        make_scene(2),
        make_scene(1),
    ]
    assert group_fingerprints(list(map(compute_fingerprint, images))) == [0, 1, 0, 1, 4, 1]


def test_no_images_and_damaged_fingerprints():
    assert FingerprintIndex([]).matches(compute_fingerprint(Image.new("RGB", (1, 1)))) == []
    assert group_fingerprints([]) == []
    with pytest.raises(HandBenchError, match="malformed"):
        FingerprintIndex([compute_fingerprint(make_scene(0))[:99]])
