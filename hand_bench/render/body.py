"""The baked body: mesh, rig, shapes and labels.

Metres, Z up, facing -Y, its left at +X. Side 0 is the left. The template is the average body at rest;
textures and hems are laid out on it, so they fit every shape.
"""

from functools import cache
from pathlib import Path

import numpy as np

from hand_bench.errors import HandBenchError
from hand_bench.render.geometry import compute_vertex_normals, make_basis, normalize, ramp

ASSET = Path(__file__).with_name("body.npz")
FORMAT = 1
UNIT = 2e-4  # metres a step of the stored offsets
TRAIN_SHAPES, TEST_SHAPES = 20, 6

BACKGROUND, PERSON = 0, 1
FIRST_ID = (2, 18)  # of each hand's sixteen `parts` ids
PALM = 15

# A pixel takes the part with the most skinning weight. These gains move the borders to where RHD has them.
_THUMB_GAINS = (2.1, 1.2, 3.0)
_FINGER_GAINS = (1.6, 1.45, 1.45)
_KNUCKLE_SHIFT = 0.08  # the rig pivots fingers too near their webs to close a fist
_WRIST_BORDER = 0.014  # metres past the wrist's joint


class Body:
    def __init__(self) -> None:
        with np.load(ASSET) as file:
            asset = dict(file)
        if asset["format"] != FORMAT:
            raise HandBenchError(f"{ASSET} has format {asset['format']}, not {FORMAT}. Reinstall hand-bench.")
        self.template = np.ascontiguousarray(asset["template"])
        self.faces: np.ndarray = asset["faces"]
        self.normals = compute_vertex_normals(self.template, self.faces)
        self.shapes = np.ascontiguousarray(self.template + asset["shape_offsets"] * np.float32(UNIT))
        self.cloth_offsets = np.ascontiguousarray(asset["cloth_offsets"] * np.float32(UNIT))
        self.joints, self.shape_joints = asset["joints"][0], asset["joints"][1:]
        self.frames: np.ndarray = asset["frames"]
        self.parents = asset["parents"].astype(np.int32)
        self.bone = {str(name): i for i, name in enumerate(asset["names"])}
        self.ancestry = np.eye(len(self.parents))
        """Row b marks bone b and its ancestors."""
        for bone in range(1, len(self.parents)):
            self.ancestry[bone] += self.ancestry[self.parents[bone]]
        self.bones: np.ndarray = asset["bones"]
        weights = asset["weights"].astype(np.float32)
        self.weights = weights / weights.sum(1, keepdims=True)
        self.nails = asset["nails"] / 255

        names = ["wrist", *(f"finger{finger}-{joint}" for finger in "12345" for joint in "1234")]
        self.keypoints = np.array([[self.bone[f"{name}.{side}"] for name in names] for side in "LR"])
        knuckles = self.keypoints[:, 5::4]
        for joints in (self.joints, *self.shape_joints):
            joints[knuckles] -= _KNUCKLE_SHIFT * (joints[knuckles] - joints[self.keypoints[:, :1]])
        hand = self.joints[self.keypoints[0]]
        along = hand[9] - hand[0]
        # The left hand's axes at rest: X to the pinky's side, Y along the fingers, Z out of the palm.
        self.hand_frame = make_basis(along, np.cross(hand[17] - hand[5], along))
        self.hand_joints = (hand - hand[0]) @ self.hand_frame
        self.left_template = np.column_stack([np.abs(self.template[:, 0]), self.template[:, 1:]])
        self.hand_coordinates = (self.left_template - hand[0]) @ self.hand_frame

        self.hand = self.sum_weights("wrist", "metacarpal", "finger")
        self.arm = self.hand + self.sum_weights("upperarm", "lowerarm")
        self.head = self.sum_weights("head")
        self.arm_distance, self.arm_length = self._compute_arm_distances()
        self.face_labels, self.label_weights = self._compute_labels()

    def find_bones(self, *prefixes: str) -> list[int]:
        return [i for name, i in self.bone.items() if name.startswith(prefixes)]

    def sum_weights(self, *prefixes: str) -> np.ndarray:
        """How much of each vertex belongs to the bones whose names start so."""
        return (self.weights * np.isin(self.bones, self.find_bones(*prefixes))).sum(1)

    def _compute_arm_distances(self) -> tuple[np.ndarray, float]:
        """Each vertex's distance down the arm from the shoulder (negative on the trunk), and the wrist's."""
        bones = [self.bone[f"{name}.L"] for name in ("upperarm01", "lowerarm01", "wrist")]
        shoulder, elbow, wrist = self.joints[bones]
        upper_length, fore_length = np.linalg.norm([elbow - shoulder, wrist - elbow], axis=1)
        upper = (self.left_template - shoulder) @ normalize(elbow - shoulder)
        fore = upper_length + (self.left_template - elbow) @ normalize(wrist - elbow)
        on_arm = upper + (fore - upper) * self.sum_weights("lowerarm", "wrist", "metacarpal", "finger")
        x, _, z = self.left_template.T
        on_trunk = np.minimum(x - shoulder[0], -0.06 * ramp(z, 0.42, 0.36))
        arm_distance = on_trunk + (on_arm - on_trunk) * ramp(self.arm, 0.1, 0.7)
        return arm_distance.astype(np.float32), float(upper_length + fore_length)

    def _compute_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """For each face, the ids of its three corners, and the weight of each of those at each corner."""
        ids, gains = np.full(len(self.bone), PERSON), np.ones(len(self.bone))
        for side, first_id in zip("LR", FIRST_ID, strict=True):
            for name in ("wrist", *(f"metacarpal{i}" for i in "1234")):
                ids[self.bone[f"{name}.{side}"]] = first_id + PALM
            for finger, segment in np.ndindex(5, 3):
                bone = self.bone[f"finger{finger + 1}-{segment + 1}.{side}"]
                ids[bone] = first_id + 3 * finger + 2 - segment
                gains[bone] = (_FINGER_GAINS if finger else _THUMB_GAINS)[segment]
        scores = np.zeros((len(self.template), 34), np.float32)
        rows = np.arange(len(scores))[:, None]
        np.add.at(scores, (rows, ids[self.bones]), self.weights * gains[self.bones])
        past_wrist = 40 * (self.hand_coordinates[:, 1] - _WRIST_BORDER)
        near_wrist = (self.arm > 0.9) & (self.hand > 0)
        scores[near_wrist, PERSON] = (scores[:, 2:].max(1) - past_wrist)[near_wrist]
        labels = scores.argmax(1)[self.faces]
        return labels.astype(np.uint8), scores[self.faces[:, None, :], labels[:, :, None]]


@cache
def get_body() -> Body:
    return Body()


def get_shape_indices(split: str) -> range:
    """The body shapes that a split's people are blended from."""
    return range(TRAIN_SHAPES, TRAIN_SHAPES + TEST_SHAPES) if split == "test" else range(TRAIN_SHAPES)
