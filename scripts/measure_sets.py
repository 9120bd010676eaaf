"""The sets of measure_photos.py, and the rule by which each is scored. docs/weights.md states the rules."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd
from PIL import Image

from hand_bench.io.images import read_image
from hand_bench.schemas import FINGERS, SCHEMAS

FINGER = SCHEMAS["finger"]
MIN_BOX_FRACTION = 0.2
"""A hand is found if this fraction of its box is labelled as hand."""
MAX_FALSE_FRACTION = 0.001
"""An empty scene has a false hand if more than this fraction of it is labelled as hand."""
OUTER_JOINTS = [index for index in range(2, 21) if index % 4 != 1]
"""Labellers disagree on the wrist, the thumb's first joint and the four knuckles."""
JUMP_PIXELS, STILL_PIXELS = 30, 3
RENDERED_FRAMES = 200

Hand = dict[str, Any]
"""As from `Hand.to_json`."""
Scores = dict[str, float]


class Prediction(NamedTuple):
    mask: np.ndarray
    """In the `finger` schema."""
    hands: list[Hand]
    """The largest first."""


class Predictor(Protocol):
    def parse(self, pixels: np.ndarray) -> Prediction: ...

    def track(self, path: Path) -> Iterator[tuple[np.ndarray, Prediction]]: ...


@dataclass
class Measurer:
    predictor: Predictor
    data_directory: Path
    stride: int = 1
    """Measure only every nth image."""
    on_image: Callable[[str, np.ndarray, Prediction, bool], object] = lambda *_: None
    """Called with each image's name, its pixels, the prediction, and whether that is entirely correct."""

    def measure_whole(self) -> Scores:
        outcomes = self._check_images("real/whole", ["probes.csv", "raised.csv"])
        return {
            "Model-labelled probes, whole photographs": to_percent(outcomes["probes.csv"]),
            "Raised fingers, whole photographs": to_percent(outcomes["raised.csv"]),
        }

    def measure_photos(self) -> Scores:
        return {"Model-labelled probes, close photographs": self._score_images("photos", "probes.csv")}

    def measure_whole_turned(self) -> Scores:
        score = self._score_images("real/whole", "probes.csv", turned=True)
        return {"Model-labelled probes, whole photographs, turned": score}

    def measure_photos_turned(self) -> Scores:
        score = self._score_images("photos", "probes.csv", turned=True)
        return {"Model-labelled probes, close photographs, turned": score}

    def measure_table(self) -> Scores:
        return {"Hands found at a table": self._score_images("real/table", "boxes.csv")}

    def measure_digits(self) -> Scores:
        return {"Raised fingers, digits": self._score_images("real/digits", "raised.csv")}

    def measure_empty(self) -> Scores:
        outcomes = []
        for path in sorted((self.data_directory / "real/empty").glob("*.jpg"))[:: self.stride]:
            prediction = self.predictor.parse(pixels := read_pixels(path))
            outcomes.append(find_hand_pixels(prediction.mask).mean() > MAX_FALSE_FRACTION)
            self.on_image(path.stem, pixels, prediction, not outcomes[-1])
        return {"Empty scenes with a false hand": to_percent(outcomes)}

    def measure_pasted(self) -> Scores:
        directory, frames = self.data_directory / "real/pasted", []
        for file, rows in pd.read_csv(directory / "joints.csv").groupby("file"):
            points = rows[["x", "y"]].to_numpy(float)
            size = 1.25 * np.ptp(points, axis=0).max()  # the wrist is not labelled
            frames.append((directory / str(file), dict(zip(rows.joint, points, strict=True)), size))
        return self._score_joints("pasted", frames)

    def measure_ti1k(self) -> Scores:
        directory, frames = self.data_directory / "ti1k", []
        for file, *values in map(str.split, (directory / "annotation/label.txt").read_text().splitlines()):
            corner, opposite, thumb, index = np.array(values, float).reshape(4, 2) * (640, 480)
            if (path := directory / "train" / file).exists():
                frames.append((path, {4: thumb, 8: index}, max(opposite - corner)))
        return self._score_joints("TI1K training frames", frames)

    def measure_ge(self) -> Scores:
        from scipy.io import loadmat

        directory, frames = self.data_directory / "ge/real_world_testset", []
        parameters, poses = loadmat(directory / "params.mat"), loadmat(directory / "pose_gt.mat")["pose_gt"]
        cameras = np.broadcast_to(parameters["cam_param"], (len(poses), 4))
        paths = sorted((directory / "images").glob("*.jpg"))
        for path, pose, camera, box in zip(paths, poses, cameras, parameters["bbox"], strict=True):
            points = (pose[:, :2] / pose[:, 2:] * camera[:2] + camera[2:] - box[:2]) / box[2:] * 256
            frames.append((path, dict(enumerate(points)), np.ptp(points, axis=0).max()))
        return self._score_joints("Ge et al.", frames)

    def measure_webcam(self) -> Scores:
        """The clip shows one right hand throughout."""
        frames = []
        for number, (pixels, prediction) in enumerate(
            self.predictor.track(self.data_directory / "real/webcam.mp4")
        ):
            frames.append(prediction.hands)
            self.on_image(
                f"{number:03}", pixels, prediction, [hand["side"] for hand in frames[-1]] == ["right"]
            )
        joints = np.array([get_joints(hands[0] if hands else {})[:, :2] for hands in frames])
        tips = joints[np.isfinite(joints[:, 8, 0]), 8]  # so that losing the hand hides no jump
        short_states, still_short_states = count_short_states(frames, joints)
        return {
            "Webcam, index tip jumps": int((np.linalg.norm(np.diff(tips, 2, 0), axis=1) > JUMP_PIXELS).sum()),
            "Webcam, frames without an index tip": int(np.isnan(joints[:, 8, 0]).sum()),
            "Webcam, frames with a left hand": sum(
                any(hand["side"] != "right" for hand in hands) for hands in frames
            ),
            "Webcam, ids": len({hand["id"] for hands in frames for hand in hands} - {None}),
            "Webcam, raised states of 1 or 2 frames": short_states,
            "Webcam, such states while the hand is still": still_short_states,
        }

    def measure_sheet(self) -> Scores:
        """Twelve evenly spaced portrait photographs, in one image. Their probes locate the raised hands."""
        directory, width, height = self.data_directory / "real/whole", 384, 512
        probes = pd.read_csv(directory / "probes.csv").groupby("file")
        portraits = [pair for pair in probes if read_image(directory / str(pair[0])).size == (width, height)]
        sheet, hand_points = Image.new("RGB", (4 * width, 3 * height)), []
        for index in range(12):
            file, rows = portraits[index * len(portraits) // 12]
            origin = index % 4 * width, index // 4 * height
            sheet.paste(read_image(directory / str(file)), origin)
            hand_points.append(rows[["x", "y"]].to_numpy() + origin)
        prediction = self.predictor.parse(pixels := np.asarray(sheet))
        is_hand, boxes = (
            find_hand_pixels(prediction.mask),
            np.array([hand["box"] for hand in prediction.hands]),
        )
        count = sum(
            is_hand[points[:, 1], points[:, 0]].mean() >= 0.5
            and any(((box[:2] <= points.mean(0)) & (points.mean(0) <= box[2:])).all() for box in boxes)
            for points in hand_points
        )
        self.on_image("sheet", pixels, prediction, count == 12)
        return {"Raised hands listed and masked in a sheet of 12": int(count)}

    def measure_rendered(self) -> Scores:
        """Hands with at least half of their joints visible, matched if the mean joint error is within 0.2."""
        from hand_bench.inference.anatomy import compute_flexion
        from hand_bench.render import render_scene

        values: dict[str, list[float]] = defaultdict(list)
        for seed in range(0, RENDERED_FRAMES, self.stride):
            frame = render_scene(seed, (480, 640), split="test", version=2)
            prediction, matched = self.predictor.parse(frame.image), []
            for index, true in enumerate(frame.joints):
                if true[:, 3].mean() < 0.5:
                    continue
                size = np.ptp(true[:, :2], axis=0).max()
                hand, errors = find_nearest_hand(prediction.hands, dict(enumerate(true[:, :2])))
                matched.append(errors.mean() <= 0.2 * size)
                if not matched[-1]:
                    continue
                joints = get_joints(hand)
                faces_camera = (np.linalg.det(true[[5, 17], :2] - true[0, :2]) > 0) != (index % 2 == 1)
                values["depth error, % of hand size"] += list(100 * abs(joints[1:, 2] - true[1:, 2]) / size)
                values["flexion error, degrees"] += list(
                    abs(compute_flexion(joints) - compute_flexion(true[:, :3]))
                )
                values["facing agreement"].append(100 * (faces_camera == (hand["facing"] == 1)))
                if hand.get("visibility"):
                    agrees = 100 * ((np.array(hand["visibility"]) > 0.5) == true[:, 3])
                    values["visibility agreement"] += list(agrees)
                    values["visibility agreement, hidden joints"] += list(agrees[true[:, 3] == 0])
            values["hands matched"] += [100 * is_matched for is_matched in matched]
            self.on_image(f"{seed:03}", frame.image, prediction, all(matched))
        return {f"Rendered, {name}": round(float(np.mean(each)), 1) for name, each in values.items()}

    def _score_images(self, name: str, table: str, turned: bool = False) -> float:
        return to_percent(self._check_images(name, [table], turned)[table])

    def _check_images(self, name: str, tables: list[str], turned: bool = False) -> dict[str, list[bool]]:
        """The outcome of each row of each table. `turned` rotates by 90, 180 and 270 degrees in turn."""
        directory = self.data_directory / name
        outcomes: dict[str, list[bool]] = defaultdict(list)
        rows = {
            table: dict(iter(pd.read_csv(directory / table, na_filter=False).groupby("file")))
            for table in tables
        }
        for number, file in enumerate(sorted(set().union(*rows.values()))[:: self.stride]):
            quarters = number % 3 + 1 if turned else 0
            pixels = np.ascontiguousarray(np.rot90(read_pixels(directory / file), quarters))
            prediction = self.predictor.parse(pixels)
            upright = prediction._replace(mask=np.rot90(prediction.mask, -quarters))
            checks = {
                table: CHECKS[table](upright, rows[table][file]) for table in tables if file in rows[table]
            }
            for table, check in checks.items():
                outcomes[table] += check
            self.on_image(Path(file).stem, pixels, prediction, all(map(all, checks.values())))
        return outcomes

    def _score_joints(self, name: str, frames: Sequence[tuple[Path, dict[int, np.ndarray], float]]) -> Scores:
        errors = []
        for path, points, size in frames[:: self.stride]:
            prediction = self.predictor.parse(pixels := read_pixels(path))
            graded = {joint: point for joint, point in points.items() if joint in OUTER_JOINTS}
            errors.append(find_nearest_hand(prediction.hands, graded)[1] / size)
            self.on_image(path.stem, pixels, prediction, bool((errors[-1] <= 0.1).all()))
        return {
            f"Joints within a {fraction}, {name}": to_percent(np.concatenate(errors) <= limit)
            for fraction, limit in (("tenth", 0.1), ("twentieth", 0.05))
        }


SETS = [
    name.removeprefix("measure_").replace("_", "-") for name in vars(Measurer) if name.startswith("measure_")
]


def check_probes(prediction: Prediction, rows: pd.DataFrame) -> list[bool]:
    return list(np.array(FINGER.names)[prediction.mask[rows.y, rows.x]] == rows.label)


def check_boxes(prediction: Prediction, rows: pd.DataFrame) -> list[bool]:
    is_hand, boxes = find_hand_pixels(prediction.mask), rows[["left", "top", "right", "bottom"]].to_numpy()
    return [is_hand[top:bottom, left:right].mean() >= MIN_BOX_FRACTION for left, top, right, bottom in boxes]


def check_raised(prediction: Prediction, rows: pd.DataFrame) -> list[bool]:
    """The four long fingers of the highest hand, since the label is about the hand that is held up."""
    hand = min(prediction.hands, key=lambda hand: hand["box"][1], default=None)
    return [
        hand is not None and set(hand["raised"]) - {"thumb"} == set(rows.raised.item().split()) - {"thumb"}
    ]


CHECKS = {"probes.csv": check_probes, "boxes.csv": check_boxes, "raised.csv": check_raised}


def get_joints(hand: Hand) -> np.ndarray:
    """21 x 3. A model without joints gives only its visible fingertips, and NaN elsewhere."""
    if hand.get("joints"):
        return np.array(hand["joints"], float)
    joints = np.full((21, 3), np.nan)
    for name, finger in hand.get("fingers", {}).items():
        joints[4 * FINGERS.index(name) + 4, :2] = finger["tip"]
    return joints


def find_nearest_hand(hands: list[Hand], points: dict[int, np.ndarray]) -> tuple[Hand, np.ndarray]:
    """The hand with the least mean error at `points`, and its errors in pixels. A missing joint's is 1e6."""
    candidates = hands or [{}]
    offsets = [
        get_joints(hand)[list(points), :2] - np.reshape(list(points.values()), (-1, 2)) for hand in candidates
    ]
    errors = np.nan_to_num(np.linalg.norm(offsets, axis=2), nan=1e6)
    nearest = errors.sum(1).argmin()
    return candidates[nearest], errors[nearest]


def count_short_states(frames: list[list[Hand]], joints: np.ndarray) -> tuple[int, int]:
    """How many `raised` states of a finger last at most two frames: in all, and while the hand is still."""
    speeds = pd.DataFrame(np.linalg.norm(np.diff(joints, axis=0), axis=2)).median(axis=1).to_numpy()
    is_still = []
    for finger in FINGERS:
        states = [finger in hands[0]["raised"] if hands else None for hands in frames]
        changes = [index for index in range(1, len(states)) if states[index] != states[index - 1]]
        for start, end in itertools.pairwise(changes):
            if end - start <= 2 and None not in states[start - 1 : end + 1]:
                is_still.append(bool((speeds[start - 1 : end] <= STILL_PIXELS).all()))
    return len(is_still), sum(is_still)


def find_hand_pixels(mask: np.ndarray) -> np.ndarray:
    return np.isin(mask, FINGER.hand_ids)


def read_pixels(path: Path) -> np.ndarray:
    return np.asarray(read_image(path))


def to_percent(outcomes: Iterable[Any]) -> float:
    return round(100 * float(np.mean(list(outcomes))), 1)
