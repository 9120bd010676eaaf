import functools
import http.server
import json
import shutil
import threading

import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError, get_schema, load, schema_of, score, write_mask
from hand_bench.data.builtin import ge, ti1k
from hand_bench.data.builtin.points import Point, draw_point_mask
from hand_bench.data.builtin.visible_points import Hand, select_visible_points
from hand_bench.data.registry import DATASETS
from hand_bench.data.splits import SplitInfo, iterate_samples

LINE = "TI1K_IMAGE_{:04}.jpg 0.25000 0.25000 0.75000 1.00000 0.50000 0.50000 0.40000 0.30000"
FRAME = "1CM1_1_R_#217_{:06}.jpg"


def points_of(dataset, row=0):
    mask, names = np.asarray(dataset[row]["mask"]), schema_of(dataset).names
    return {(x, y): names[mask[y, x]] for y, x in np.argwhere(mask != 255).tolist()}


@pytest.fixture
def ti1k_copy(tmp_path, save, noise):
    root = tmp_path / "TI1K-Dataset-a106887"
    for split, number in (("train", 1), ("test", 901), ("test", 902)):
        save(root / split / f"TI1K_IMAGE_{number:04}.jpg", noise(number, (60, 80)))
    (root / "annotation").mkdir()
    (root / "annotation/label.txt").write_text("\n".join(LINE.format(n) for n in range(1, 1001)))
    (root / "evaluation").mkdir()
    (root / "evaluation/1.mp4").write_bytes(b"not needed")
    return root


def test_points_outside_the_frame_or_in_conflict_are_left_out():
    points = [Point(0.9, 0, "hand"), Point(1, 0, "hand"), Point(1.5, 0, "background"), Point(-0.5, 0, "hand")]
    assert draw_point_mask([*points, Point(3, 0, "hand")], (1, 3), get_schema("hand")).tolist() == [
        [1, 255, 255]
    ]


def test_ti1k_has_two_fingertips_and_points_around_the_box(ti1k_copy, zipped):
    around = [(15, 10), (40, 10), (64, 10), (15, 37), (64, 37)]  # the lowest three fall outside the frame
    for root in (ti1k_copy, ti1k_copy.parent, zipped(ti1k_copy)):
        test = load("ti1k", "test", root=root, partial=True)
        assert list(test["id"]) == ["TI1K_IMAGE_0901", "TI1K_IMAGE_0902"]
        assert points_of(test) == {(40, 30): "thumb", (32, 18): "index"} | dict.fromkeys(around, "background")
        assert SplitInfo.of(test).at_points
    with pytest.raises(HandBenchError, match=r"2 of the 100 test frames.*TI1K_IMAGE_0903.*--partial"):
        load("ti1k", "test", root=ti1k_copy)


def test_ti1k_scores_finger_masks_and_penalises_all_foreground(ti1k_copy, tmp_path):
    right = np.ones((60, 80), np.uint8)
    right[25:35, 35:45], right[15:20, 30:35] = 2, 10  # a left thumb and a right index finger, on a person
    scores = []
    for mask in (right, np.full_like(right, 2)):
        for number in (901, 902):
            write_mask(tmp_path / f"masks/TI1K_IMAGE_{number:04}.png", mask)
        result = score(tmp_path / "masks", "ti1k", root=ti1k_copy, partial=True, prediction_schema="finger")
        assert result.at_points
        scores.append(result.miou)
    assert scores == pytest.approx([1, 1 / 21])


@pytest.mark.parametrize(
    "line", [LINE.format(1), LINE.format(1001)[:-8], LINE.format(1001).replace("0.40000", "256"), "\0"]
)
def test_changed_label_file_is_rejected_by_line(ti1k_copy, line):
    with (ti1k_copy / "annotation/label.txt").open("a") as file:
        file.write(f"\r\n\r\n{line}")
    with pytest.raises(HandBenchError, match=r"Line 1002 of .*label\.txt"):
        load("ti1k", root=ti1k_copy, partial=True)


def test_ti1k_downloads_its_pinned_commit(ti1k_copy, zipped, tmp_path, cli, home, monkeypatch):
    class AsGitHub(http.server.SimpleHTTPRequestHandler):
        """It serves no ranges, and does not know the archive's length beforehand."""

        def send_header(self, name, value):
            if name != "Content-Length":
                super().send_header(name, value)

    path = ti1k.URL.removeprefix("https://github.com/")
    assert path.endswith("/a106887e05f3ec46eb34373c73b681c5a88c11a9.zip")
    served = tmp_path / "site" / path
    served.parent.mkdir(parents=True)
    whole = zipped(ti1k_copy).read_bytes()
    handler = functools.partial(AsGitHub, directory=tmp_path / "site")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setattr(ti1k, "URL", f"http://127.0.0.1:{server.server_port}/{path}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        outcomes = []
        for data in (whole[:-100], whole):
            served.write_bytes(data)
            outcomes.append(cli("prepare", "ti1k", "--download", "--partial"))
        server.shutdown()
    assert [status for status, _, _ in outcomes] == [1, 0], outcomes
    assert "not a zip" in outcomes[0][2]
    assert load("ti1k", partial=True).num_rows == {"train": 1, "test": 2}
    assert {path.suffix for path in (home / "downloads").rglob("*") if path.is_file()} == {".jpg", ".txt"}


def test_commands_show_count_and_dump_points(ti1k_copy, cli, tmp_path):
    options = ["ti1k", "--root", ti1k_copy, "--partial"]
    classes = json.loads(cli("stats", *options, "--json")[1])["classes"]
    assert [row["pixels"] for row in classes] == [10, 2, 0, 2, 0, 0, 0]
    assert cli("show", *options, "--out", tmp_path / "sheet.png")[0] == 0
    assert cli("dump", *options, "--out", tmp_path / "dump")[0] == 0
    assert score(tmp_path / "dump/masks", "ti1k", root=ti1k_copy, partial=True).miou == 1


def test_real_ti1k_test_split(samples):
    test = load("ti1k", "test", root=samples / "data/ti1k")
    assert len(test) == 100
    assert sorted(points_of(test).values())[-2:] == ["index", "thumb"]


def open_hand(x=300.0, y=400.0):
    """Five straight fingers that fan out from the wrist."""
    angles = np.radians([-60, -25, 0, 25, 50])
    rays = np.stack([np.sin(angles), -np.cos(angles)], axis=1)
    return np.vstack([[0, 0], *(ray * length for ray in rays for length in (60, 90, 115, 135))]) + np.array(
        [x, y]
    )


def fingers(*hands):
    return [point.name for point in select_visible_points(hands, 640, 480) if point.name != "background"]


def test_only_straight_fingers_that_nothing_crosses_give_points():
    names = [f"left_{finger}" for finger in ("thumb", "index", "middle", "ring", "pinky")]
    assert fingers(Hand("left", open_hand())) == names
    folded, crossed, unknown = open_hand(), open_hand(), open_hand()
    folded[8] = folded[5]
    crossed[14:17] = np.linspace(crossed[13], (270, 260), 4)[1:]  # the ring finger lies over the middle one
    unknown[20] = np.nan
    assert set(names) - set(fingers(Hand("left", folded))) == {"left_index"}
    assert "left_middle" not in fingers(Hand("left", crossed))
    assert fingers(Hand("left", unknown)) == names[:4]
    assert fingers(Hand("left", open_hand()), Hand("right", open_hand(305))) == []
    assert select_visible_points([Hand("left", np.full((21, 2), np.nan))], 640, 480) == []


def test_visible_points_match_rendered_masks():
    """The figures in docs/datasets.md. Run with -s to print them."""
    sided, counts = get_schema("sided"), np.zeros((2, 2), int)
    for sample in iterate_samples(load("synth-finger", "test", schema=sided)):
        truth = sample.mask()
        shown = np.unique(sided.merge(truth, "sides"))
        hands = [  # VERA-Hand labels the hands that can be seen
            Hand(side, np.array(joints)[:, :2])
            for side, joints, number in zip(("left", "right"), sample.row["keypoints"], (1, 2), strict=True)
            if number in shown
        ]
        mask = draw_point_mask(select_visible_points(hands, *truth.shape[::-1]), truth.shape, sided)
        for kind, chosen in enumerate(((mask > 0) & (mask < 255), mask == 0)):
            counts[kind] += (mask == truth)[chosen].sum(), chosen.sum()
    print("Right of all finger points, and of all background points:", counts.tolist())
    assert counts[0, 1] > 300
    assert (counts[:, 0] / counts[:, 1] > (0.95, 0.995)).all()


@pytest.fixture
def vera(tmp_path, monkeypatch):
    monkeypatch.setitem(DATASETS["vera-hand"].splits, "test", 2)
    root = tmp_path / "vera"
    (root / "gt_imgs").mkdir(parents=True)
    for number in (1, 2):
        Image.new("RGB", (640, 480)).save(root / "gt_imgs" / FRAME.format(number))

    def label(**changes):
        hand = {"is_right": 1, "hand_pts": [*open_hand().tolist()[:20], None], "bb_size": 200.0, **changes}
        (root / "vera_hand_gt.json").write_text(json.dumps({FRAME.format(1): [hand], FRAME.format(2): []}))
        return root

    return label


def test_vera_hand_loads_from_its_directory_or_with_its_images_still_zipped(vera, zipped):
    root = vera()
    for _ in range(2):
        test = load("vera-hand", root=root)["test"]
        assert list(test["id"]) == [FRAME.format(number).removesuffix(".jpg") for number in (1, 2)]
        assert points_of(test)[300, 297] == "right_middle"
        assert "right_pinky" not in points_of(test).values()
        assert list(points_of(test, 1).values()) == ["background"] * 8
        if (root / "gt_imgs").exists():
            zipped(root / "gt_imgs").rename(root / "VERA-Hand_images.zip")
            shutil.rmtree(root / "gt_imgs")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"is_right": "Left"}, "is_right"),
        ({"hand_pts": [[1.0, 2.0]] * 20}, "21"),
        ({"hand_pts": [[100.0, 200.0, 0.9]] * 21}, "hand_pts"),
        ({"hand_pts": [[0.5, 0.5]] * 21}, "not in pixels"),
    ],
)
def test_vera_hand_in_another_format_is_rejected(vera, changes, message):
    with pytest.raises(HandBenchError, match=message):
        load("vera-hand", root=vera(**changes))


def test_vera_hand_rejects_ipn_hands_small_frames_and_names_what_is_missing(vera):
    root = vera()
    Image.new("RGB", (320, 240)).save(root / "gt_imgs" / FRAME.format(2))
    with pytest.raises(HandBenchError, match="is 320x240"):
        load("vera-hand", root=root)
    (root / "gt_imgs" / FRAME.format(2)).unlink()
    with pytest.raises(HandBenchError, match=r"1 of the 2 test frames.*000002\.jpg"):
        load("vera-hand", root=root)


@pytest.mark.parametrize(("depth", "expected"), [(47, "index"), (53, "middle"), (50, None)])
def test_ge_crossing_fingers_take_the_nearer_label(depth, expected):
    joints = np.array(
        [(128, 220, 50), *((78 + 25 * i, 128 - 25 * j, 50) for i in range(5) for j in range(4))], float
    )
    joints[6:9] = [
        (103, 78, depth),
        (128, 78, depth),
        (140, 78, depth),
    ]  # the index crosses the middle finger
    label = ge.label_finger_cores(joints, 500)[78, 128]
    assert dict(enumerate(get_schema("sideless").names)).get(label) == expected


def test_ge_real_labels_are_frozen(samples, tmp_path):
    shutil.copytree(
        samples / "data/ge",
        tmp_path / "ge",
        ignore=lambda _, names: [n for n in names if n.endswith(".jpg") and n[3:5] != "27"],
    )
    dataset = load("ge-real", "test", root=tmp_path / "ge", partial=True)
    counts = np.bincount(np.ravel(list(dataset["mask"])))
    assert counts[:7].tolist() == pytest.approx([0, 2653, 0, 3702, 4174, 4148, 3098], abs=2)
