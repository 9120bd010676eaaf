"""A sampled scene of people and a camera, and its rendering to a frame."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np

from hand_bench.render import camera as cameras
from hand_bench.render.appearance import Appearance, sample_appearance
from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.body import FIRST_ID, PALM
from hand_bench.render.camera import EMPTY_VIEWS, NEAR, TABLE_VIEWS, Camera
from hand_bench.render.geometry import Z, make_rotation, vector
from hand_bench.render.light import illuminate_fragments, sample_lights
from hand_bench.render.materials import compute_materials
from hand_bench.render.mesh import PROP_COUNT, apply_skinning, get_mesh
from hand_bench.render.person import Person
from hand_bench.render.pose import Pose
from hand_bench.render.props import add_props, add_table
from hand_bench.render.random import Random
from hand_bench.render.raster import Fragments, rasterize
from hand_bench.render.scenery import draw_plain_backdrop, draw_scenery, shade_scenery
from hand_bench.render.sensor import apply_sensor_effects, sample_exposure
from hand_bench.render.streams import Stream


@dataclass(frozen=True)
class Frame:
    image: np.ndarray
    """H x W x 3, uint8 RGB."""
    mask: np.ndarray
    """H x W, uint8 ids of the `parts` schema, for everyone in the image."""
    instances: np.ndarray
    """H x W, uint8: 1 + the index into `joints` of each pixel's hand, and 0 off the hands."""
    joints: np.ndarray
    """K x 21 x 4, float32: the left and then the right hand of each person, the main person first. The joints
    are the wrist, then thumb to pinky from base to tip. The values are x, y, the depth from the wrist at x's
    scale, and 1 if the joint is visible."""
    attributes: dict[str, Any]
    """`view`, and the main person's `skin_tone`, `hand_size` and `gestures` (left and right, None for a
    hand out of sight)."""

    @property
    def keypoints(self) -> np.ndarray:
        """2 x 21 x 3: x, y and visibility of the main person's joints."""
        return self.joints[:2][..., [0, 1, 3]]


class PosedPerson(NamedTuple):
    """A posed person, and the camera in that person's own axes."""

    pose: Pose
    camera: Camera

    @property
    def hands(self) -> np.ndarray:
        """Both hands' keypoints in the camera's axes."""
        return self.camera.transform(self.pose.joints)[self.pose.body.keypoints]


class _Layer(NamedTuple):
    """One person and its props, rasterised but not yet lit."""

    fragments: Fragments
    materials: np.ndarray
    vertices: np.ndarray
    hands: np.ndarray
    mask: np.ndarray


class SceneRenderer:
    """The main person, any others, and a camera. Image coordinates are in `Camera`'s units."""

    def __init__(
        self, rng: Random, stream: Stream, split: str, aspect: float, backgrounds: Backgrounds | None
    ):
        self.rng, self.stream, self.split, self.backgrounds = rng, stream, split, backgrounds
        self.half_size = np.array([aspect**0.5, aspect**-0.5]) / 2
        self.view, self.side = rng.sample_weighted(stream.views), rng.randrange(2)
        self.pose = self._sample_pose(self.view, self.side)
        self.quarter_turns = rng.uniform(0, 4) if rng.sample_bernoulli(stream.any_roll) else 0
        if self.quarter_turns and rng.sample_bernoulli(0.7):  # a camera held on its side or upside down
            self.quarter_turns = rng.randint(1, 3)
        roll = 90 * self.quarter_turns
        self.camera = cameras.sample_camera(rng, self.view, self.pose, self.side, self.half_size, roll)
        self.joints = self.camera.transform(self.pose.joints)
        self.hands = self.joints[self.pose.body.keypoints]
        if self.view in EMPTY_VIEWS:
            self.focus = vector(0, 0, 1.5)
        elif self.view == "away":
            self.focus = self.joints[self.pose.body.bone["head"]]
        else:
            self.focus = self.hands[self.side].mean(0)
        has_bystanders = stream.bystanders and self.view in ("webcam", "room", "around", "table")
        bystander_count = rng.sample_weighted(stream.bystanders) if has_bystanders else 0
        self.behind = [self._sample_bystander(row) for row in range(bystander_count)][::-1]
        has_wearer = self.view == "table" and rng.sample_bernoulli(0.5)
        self.in_front = [self._sample_camera_wearer()] if has_wearer else []

    def _sample_pose(self, view: str, side: int) -> Pose:
        rng, pose_variation = self.rng, 2.2 if view == "around" else 1.0
        person = Person(rng, self.split, rng.sample_bernoulli(self.stream.unusual_hands))
        return Pose(
            rng, self.stream, person, cameras.sample_arm_roles(rng, self.stream, view, side), pose_variation
        )

    def roll_camera(self, roll: np.ndarray) -> None:
        """Rotate the image about its center by the 2 x 2 matrix `roll`, for every person's camera."""
        rotation = np.eye(3)
        rotation[:2, :2] = roll

        def rotate(camera: Camera) -> Camera:
            return camera._replace(rotation=rotation @ camera.rotation)

        self.camera = rotate(self.camera)
        self.joints, self.hands = self.joints @ rotation.T, self.hands @ rotation.T
        self.focus = rotation @ self.focus
        self.behind = [PosedPerson(pose, rotate(camera)) for pose, camera in self.behind]
        self.in_front = [PosedPerson(pose, rotate(camera)) for pose, camera in self.in_front]

    def _sample_bystander(self, row: int) -> PosedPerson:
        """Someone beside and behind the main person. Later rows stand farther back."""
        rng, camera = self.rng, self.camera
        pose = self._sample_pose(rng.choice(("room", "around")), rng.randrange(2))
        across = self.pose.joints[0] - camera.position
        azimuth = math.degrees(math.atan2(-across[0], across[1]))
        offset = vector(rng.sample_sign() * rng.uniform(0.4, 0.9), rng.uniform(0.25, 0.7) + 0.6 * row, 0)
        position, facing = make_rotation(Z, azimuth) @ offset, make_rotation(Z, azimuth + rng.gauss(0, 30))
        position = (camera.position - position) @ facing
        return PosedPerson(pose, Camera(camera.rotation @ facing, position, camera.focal))

    def _sample_camera_wearer(self) -> PosedPerson:
        """The person who wears the camera, of whom only the arms show."""
        rng, camera = self.rng, self.camera
        pose = self._sample_pose("first-person", rng.randrange(2))
        forward = camera.rotation[2]
        facing = make_rotation(Z, math.degrees(math.atan2(forward[0], -forward[1])))
        eyes = cameras.get_eye_position(pose) + vector(0, -0.05, rng.uniform(0.03, 0.18))
        return PosedPerson(pose, Camera(camera.rotation @ facing, eyes, camera.focal))

    def render_frame(
        self,
        size: tuple[int, int],
        centre: np.ndarray,
        scale: float,
        focus: np.ndarray,
        zoom: float = 1,
        detail: float = 1,
    ) -> Frame:
        """The part of the image about `centre`, at `scale` pixels to the unit."""
        rng, stream, pose, camera = self.rng, self.stream, self.pose, self.camera
        origin = np.array(size[::-1]) / 2 - centre * scale
        appearance, textures, skin_tone = sample_appearance(rng, pose.person, self.backgrounds)
        lights = sample_lights(rng, camera.rotation[:, 2])
        props = np.zeros((PROP_COUNT, 3, 4))
        if self.view in TABLE_VIEWS:
            props = add_table(rng, pose, camera, textures, self.backgrounds)
        elif self.view != "blank":
            props = add_props(rng, pose, camera, self.focus, textures)
        main = _rasterize_layer(PosedPerson(pose, camera), appearance, textures, props, scale, origin, size)

        def rasterize_other(posed_person: PosedPerson) -> _Layer:
            appearance, textures, _ = sample_appearance(rng, posed_person.pose.person, self.backgrounds)
            no_props = np.zeros((PROP_COUNT, 3, 4))
            return _rasterize_layer(posed_person, appearance, textures, no_props, scale, origin, size)

        layers = [*map(rasterize_other, self.behind), main, *map(rasterize_other, self.in_front)]
        people = [main, *(layer for layer in layers if layer is not main)]
        mask, person_indices = np.zeros(size, np.uint8), np.zeros(size, np.uint8)
        for layer in layers:
            is_covered = layer.fragments.inverse_depth > 0
            np.copyto(mask, layer.mask, where=is_covered)
            person_indices[is_covered] = [person is layer for person in people].index(True)
        own_masks = [mask * (person_indices == index) for index in range(len(people))]
        instances = (2 * person_indices + 1 + (mask >= FIRST_ID[1])) * (mask >= FIRST_ID[0])

        indoors = self.view != "around"
        canvas = self._draw_backdrop(size, indoors, zoom)
        if self.view != "blank":
            canvas = shade_scenery(rng, canvas, mask > 0, lights.to_key)
        radius = 0.15 + 0.6 * max(size) / scale * focus[2] / camera.focal
        for layer in layers:
            illuminate_fragments(
                canvas, layer.fragments, layer.materials, layer.vertices, layer.hands, lights, focus, radius
            )
        on_hands = cv2.inRange(mask, (FIRST_ID[0],), (255,))
        dim, dark = rng.sample_bernoulli(0.12 if indoors else 0.5), rng.sample_bernoulli(stream.dark)
        gain = sample_exposure(rng, canvas, on_hands, dim=dim, dark=dark)
        heavy_blur = rng.sample_bernoulli(stream.heavy_blur)
        image = apply_sensor_effects(rng, canvas, gain=gain, detail=detail, heavy_blur=heavy_blur)

        joints = []
        for person, own_mask in zip(people, own_masks, strict=True):
            points, depths = camera.project(person.hands) * scale + origin, person.hands[..., 2]
            pixels_per_metre = scale * camera.focal / depths.mean(1, keepdims=True).clip(NEAR)
            visible = _compute_visibility(points, depths, own_mask, person.fragments.inverse_depth)
            joints.append(np.dstack([points, (depths - depths[:, :1]) * pixels_per_metre, visible]))
        hand_masks = (cv2.inRange(own_masks[0], (first,), (first + PALM,)) for first in FIRST_ID)
        extents = [max(cv2.boundingRect(hand_mask)[2:]) for hand_mask in hand_masks]
        attributes = {
            "skin_tone": skin_tone,
            "view": self.view,
            "hand_size": _get_size_name(max(extents) / math.sqrt(mask.size)),
            "gestures": [
                name if extent else None for name, extent in zip(pose.gestures, extents, strict=True)
            ],
        }
        return Frame(image, mask, instances, np.concatenate(joints, dtype=np.float32), attributes)

    def _draw_backdrop(self, size: tuple[int, int], indoors: bool, zoom: float) -> np.ndarray:
        if self.view == "blank" or self.rng.sample_bernoulli(self.stream.plain_backdrop):
            return draw_plain_backdrop(self.rng, size)
        quarter_turns = round(self.quarter_turns)
        upright = (size[1], size[0]) if quarter_turns % 2 else size
        image_probability = self.stream.indoor_image_probability if indoors else 0.68
        canvas = draw_scenery(
            self.rng, upright, self.backgrounds, image_probability, indoors=indoors, zoom=zoom
        )
        return np.ascontiguousarray(np.rot90(canvas, -quarter_turns))


def _rasterize_layer(
    posed_person: PosedPerson,
    appearance: Appearance,
    textures: np.ndarray,
    props: np.ndarray,
    scale: float,
    origin: np.ndarray,
    size: tuple[int, int],
) -> _Layer:
    (pose, camera), mesh = posed_person, get_mesh()
    transforms = camera.rotation @ pose.compute_transforms()
    transforms[:, :, 3] -= camera.rotation @ camera.position
    vertices = np.empty_like(pose.person.vertices)
    transforms = np.concatenate([transforms, props], dtype=np.float32)
    apply_skinning(pose.person.vertices, mesh.bones, mesh.weights, transforms, vertices)
    fragments = rasterize(vertices, mesh.faces, len(pose.body.faces), camera.focal * scale, origin, size)
    materials, mask = compute_materials(fragments, pose.person.coverage, appearance, textures)
    return _Layer(fragments, materials, vertices, posed_person.hands, mask)


def _compute_visibility(
    points: np.ndarray, depths: np.ndarray, mask: np.ndarray, inverse_depth: np.ndarray
) -> np.ndarray:
    """A finger's joint shows if its pixel is that finger's; a knuckle or wrist, if little is before it."""
    limits = np.array(mask.shape[::-1])
    inside = ((points >= 0) & (points < limits)).all(2) & (depths > NEAR)
    columns, rows = points.clip(0, limits - 1).astype(int).transpose(2, 0, 1)
    shallow = inverse_depth[rows, columns] * (depths - 0.04) < 1
    finger, joint = np.divmod(np.arange(21) - 1, 4)
    own = (mask[rows, columns] - np.array(FIRST_ID)[:, None]) // 3 == finger
    return inside & shallow & (mask[rows, columns] > 0) & (own | (joint == 0) | (finger < 0))


def _get_size_name(fraction: float) -> str:
    return (
        "none" if fraction == 0 else "small" if fraction < 0.2 else "medium" if fraction < 0.35 else "large"
    )
