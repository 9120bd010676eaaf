"""Ge et al.'s real-world test set (CVPR 2019), with finger labels derived from its 3D joints."""

import io
import itertools
import zlib
from collections.abc import Sequence
from pathlib import Path

import datasets
import numpy as np
import scipy.io

from hand_bench.data.builtin.published import FoundSplit, load_published_splits, require_root
from hand_bench.data.readers.files import SourceFile, list_source_files
from hand_bench.data.readers.listing import read_source_image
from hand_bench.data.registry import Request
from hand_bench.data.sample import Row
from hand_bench.data.splits import check_same_size, make_row
from hand_bench.errors import HandBenchError
from hand_bench.schemas import FINGERS, IGNORE, SCHEMAS

URL = "https://github.com/3d-hand-shape/hand-graph-cnn/archive/2f59da3e7d9d78b8de0549b9600df6f44ca90fa0.zip"
DIRECTORY = "real_world_testset"
SIZE = 256

# Distances are in centimetres.
CORE_RADIUS = 0.35
"""A finger's core is what lies this near to its bones in the image."""
CLEARANCE = 1.0
"""Another finger hides a core if one of its bones passes this near to it in the image."""
THICK_CLEARANCE = 1.6
"""The same for the thumb, the palm and the forearm."""
DEPTH_MARGIN = 1.0
"""A bone that lies this far behind a core does not hide it."""
BASE_FRACTION = 0.65
"""The part of a finger's first bone, from the knuckle, that lies inside the palm."""
TIP_FRACTION = 0.25
"""The part of its last bone that is omitted, as a tip joint lies on the finger's outline."""

_SCHEMA = SCHEMAS["sideless"]


def download(splits: Sequence[str], url: str | None, target: Path) -> None:
    """Fetch the pinned commit, and keep only the test set. GitHub serves no ranges of its archives."""
    from hand_bench.data.readers.download import fetch_members

    fetch_members(url or URL, target, lambda path: DIRECTORY in path.parts, by_ranges=False)


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    root, merge = require_root(request), _SCHEMA.merge_table(request.target_schema)
    files = {file.relative: file for file in list_source_files(Path(root))}
    # The repository's other test set has files of the same names.
    tops = [
        path.parent for path in files if path.name == "pose_gt.mat" and path.parent.name in (DIRECTORY, "")
    ]
    if len(tops) != 1 or tops[0] / "params.mat" not in files:
        raise HandBenchError(
            f"{root} must hold one {DIRECTORY}/ with pose_gt.mat, params.mat and images/. Give that "
            f"directory or the repository's zip, or run `{request.entry.how_to_get}`."
        )
    label_files = files[tops[0] / "pose_gt.mat"], files[tops[0] / "params.mat"]
    joints, focal_lengths = read_joints(*label_files)

    def read_row(name: str, sources: Sequence[SourceFile]) -> Row:
        stored, image = read_source_image(sources[0].location)
        mask = label_finger_cores(joints[int(name)], focal_lengths[int(name)])
        check_same_size(image, mask, sources[0])
        return make_row(name, stored, merge[mask])

    images = {f"{index:05}": files.get(tops[0] / f"images/{index:05}.jpg") for index in range(len(joints))}
    frames = {name: (image, *label_files) for name, image in images.items() if image}
    return load_published_splits(
        request, {"test": FoundSplit(frames, sorted(images.keys() - frames))}, read_row
    )


def read_joints(pose_file: SourceFile, camera_file: SourceFile) -> tuple[np.ndarray, np.ndarray]:
    """Return N x 21 x 3 joints (x and y in the image's pixels, depth in cm) and N focal lengths in pixels."""
    try:
        pose = scipy.io.loadmat(io.BytesIO(pose_file.read()))["pose_gt"].astype(float).reshape(-1, 21, 3)
        fields = scipy.io.loadmat(io.BytesIO(camera_file.read()))
        camera, box = (fields[key].reshape(len(pose), 1, 4) for key in ("cam_param", "bbox"))
    except (scipy.io.matlab.MatReadError, OSError, ValueError, TypeError, LookupError, zlib.error) as error:
        raise HandBenchError(f"{pose_file} or {camera_file} is not as published: {error!r}.") from error
    scale = SIZE / box[..., 2:]
    pixels = (pose[..., :2] / pose[..., 2:] * camera[..., :2] + camera[..., 2:] - box[..., :2]) * scale
    return np.concatenate([pixels, pose[..., 2:]], axis=-1), camera[:, 0, 0] * scale[:, 0, 0]


def label_finger_cores(joints: np.ndarray, focal_length: float) -> np.ndarray:
    """Return a `sideless` mask of the finger cores that nothing hides. Every other pixel is ignored."""
    chains = joints[1:].reshape(5, 4, 3).copy()
    chains[0, 0] = chains[0, 1]  # the thumb's first bone is the ball of the hand
    knuckles = chains[:, 0].copy()
    chains[1:, 0] += BASE_FRACTION * (chains[1:, 1] - chains[1:, 0])
    chains[0, :2] += BASE_FRACTION / 2 * (chains[0, 2] - chains[0, 1])
    forearm = joints[0], 3 * joints[0] - 2 * joints[9]
    palm = np.array([*itertools.combinations([joints[0], joints[1], *knuckles], 2), forearm])
    bones = np.stack([chains[:, :-1], chains[:, 1:]], axis=2)
    mask = np.full((SIZE, SIZE), IGNORE, np.uint8)
    for index, finger in enumerate(FINGERS):
        core_bones, margin = bones[index].copy(), CORE_RADIUS * focal_length / joints[:, 2].min()
        core_bones[-1, 1] -= TIP_FRACTION * (core_bones[-1, 1] - core_bones[-1, 0])
        box = np.array([chains[index].min(axis=0) - margin, chains[index].max(axis=0) + margin + 1])
        (left, top, _), (right, bottom, _) = box.clip(0, SIZE).astype(int)
        pixels = np.mgrid[left:right, top:bottom].reshape(2, -1).T
        distances, depths = _project_onto_bones(pixels + 0.5, core_bones, focal_length)
        core_depths = np.where(distances <= CORE_RADIUS, depths, np.inf).min(axis=1)
        core = np.flatnonzero(np.isfinite(core_depths))
        thin_bones = bones[[other for other in range(1, 5) if other != index]].reshape(-1, 2, 3)
        thick_bones = np.concatenate([palm, bones[0]]) if index else palm
        for occluders, clearance in ((thin_bones, CLEARANCE), (thick_bones, THICK_CLEARANCE)):
            distances, depths = _project_onto_bones(pixels[core] + 0.5, occluders, focal_length)
            core = core[
                ~((distances < clearance) & (depths < core_depths[core, None] + DEPTH_MARGIN)).any(axis=1)
            ]
        mask[pixels[core, 1], pixels[core, 0]] = _SCHEMA.names.index(finger)
    return mask


def _project_onto_bones(
    pixels: np.ndarray, bones: np.ndarray, focal_length: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return pixels x bones distances in the image plane, and the depths of the nearest points, in cm."""
    starts, vectors = bones[:, 0], bones[:, 1] - bones[:, 0]
    x, y = pixels[:, :1] - starts[:, 0], pixels[:, 1:] - starts[:, 1]
    along = (x * vectors[:, 0] + y * vectors[:, 1]) / np.maximum((vectors[:, :2] ** 2).sum(axis=1), 1e-9)
    along = along.clip(0, 1)
    depths = starts[:, 2] + along * vectors[:, 2]
    return np.hypot(x - along * vectors[:, 0], y - along * vectors[:, 1]) * depths / focal_length, depths
