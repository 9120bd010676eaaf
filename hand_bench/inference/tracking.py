"""Following hands from frame to frame: proposing ROIs, keeping ids, and smoothing."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import cv2
import numpy as np

from hand_bench.inference.anatomy import Anatomy, FingerShape, compute_extension, measure_fingers
from hand_bench.inference.results import Instance
from hand_bench.inference.rois import ROI, clip_box, compute_box_roi, get_slices
from hand_bench.schemas import FINGERS

# Intervals are in frames, and changes are fractions of the image outside the tracked ROIs.
_MIN_DETECTION_INTERVAL, _MAX_DETECTION_INTERVAL, _TILE_INTERVAL = 6, 15, 30
_SMALL_CHANGE, _LARGE_CHANGE = 0.003, 0.2
_CHANGED_LEVEL = 20  # in grey levels
_THUMBNAIL_SIZE = 64, 48
_RETRY_FRAMES = (1, 2, 4, 8)  # after a hand is lost
_MAX_MISSED, _MAX_MISSED_TO_PROPOSE = 20, 2
_CERTAIN_SCORE, _LIKELY_SCORE, _LIKELY_FRAMES = 0.85, 0.8, 3  # either rule confirms a new hand
_MAX_VOTES = 12.0  # each frame votes for a side with a weight of up to 1
_MIN_SIZE_RATIO = 0.95  # per frame, for an ROI from a mask, which may show only part of the hand
_MIN_GAIN, _FULL_GAIN_DISTANCE = 0.25, 0.15  # of the joint filter; the distance is in ROI sizes
_HYSTERESIS, _DEBOUNCE_FRAMES = 0.12, 3


@dataclass(eq=False)
class _Track:
    roi: ROI
    velocity: np.ndarray = field(default_factory=lambda: np.zeros(2))
    votes: float = 0
    """Above 0 for a right hand."""
    likely_count: int = 0
    missed: int = 0
    id: int | None = None
    """None until the hand is confirmed."""
    joints: np.ndarray | None = None
    shapes: dict[str, FingerShape] = field(default_factory=dict)
    raised: np.ndarray | None = None
    disagreements: np.ndarray = field(default_factory=lambda: np.zeros(len(FINGERS), int))
    """For each finger, the number of consecutive frames that contradict `raised`."""

    def predict_roi(self) -> ROI:
        x, y = (self.velocity + self.roi[:2]).tolist()
        return self.roi._replace(x=x, y=y)

    def follow(self, instance: Instance, roi: ROI, is_crossing: bool) -> None:
        # Where hands overlap, the measured center is unreliable, so the velocity adapts slowly.
        error = np.subtract(roi[:2], self.predict_roi()[:2]) / (1 + self.missed)
        self.velocity = self.velocity + (0.05 if is_crossing else 0.5) * error
        self.roi = roi if instance.pose else roi._replace(size=max(roi.size, _MIN_SIZE_RATIO * self.roi.size))
        self.votes = min(max(self.votes + instance.rightness, -_MAX_VOTES), _MAX_VOTES)
        self.likely_count += instance.score >= _LIKELY_SCORE
        if self.missed >= _DEBOUNCE_FRAMES:
            self.joints = self.raised = None
        self.missed = 0

    def miss(self, is_crossing: bool) -> None:
        """A hand behind another is assumed to keep moving. Any other waits where it was last seen."""
        self.velocity = self.velocity * is_crossing
        self.roi, self.missed = self.predict_roi(), self.missed + 1
        self.votes *= 0.8  # the longer the gap, the likelier that the next hand here is the other one

    def smooth(self, instance: Instance, anatomy: Anatomy, image_size: Sequence[int]) -> Instance:
        """Filter the joints with a gain that rises with their speed, and debounce the raised fingers."""
        visible: dict[str, FingerShape] = {}
        if pose := instance.pose:
            joints = pose.joints
            if self.joints is not None:
                change = joints - self.joints
                distances = np.hypot(change[:, :1], change[:, 1:2]) / pose.roi.size
                joints = self.joints + change * np.minimum(_MIN_GAIN + distances / _FULL_GAIN_DISTANCE, 1)
            extension = compute_extension(pose.joints)
            self.joints, pose = joints, pose._replace(joints=joints)
        else:
            visible = measure_fingers(anatomy.part[instance.ids], instance.box[:2], image_size)
            extension = np.array([visible[name].extension if name in visible else -1 for name in FINGERS])
        if self.raised is None:
            self.raised, self.disagreements = extension > 0, np.zeros(len(FINGERS), int)
        disagrees = np.where(self.raised, -extension, extension) > _HYSTERESIS
        self.disagreements = (self.disagreements + 1) * disagrees
        if self.disagreements.max() == _DEBOUNCE_FRAMES:
            # Fingers that move together change together, and every count restarts, so no state is brief.
            self.raised = self.raised ^ (self.disagreements >= _DEBOUNCE_FRAMES - 1)
            self.disagreements[:] = 0
        # A finger that leaves the mask keeps its last position for as long as it is raised.
        self.shapes = {
            name: shape._replace(width=0.0)
            for name, shape in self.shapes.items()
            if self.raised[FINGERS.index(name)]
        } | visible
        return replace(instance, pose=pose, raised=self.raised.tolist(), shapes=self.shapes)


class Tracker:
    """The state of one stream: a thumbnail of the last frame searched, and a few numbers for each hand."""

    def __init__(self, anatomy: Anatomy, smooth: bool, confirm_all: bool) -> None:
        self._anatomy, self._smooth = anatomy, smooth
        self._min_score = 0 if confirm_all else _CERTAIN_SCORE
        self._tracks: list[_Track] = []
        self._ids = itertools.count(1)
        self._image_shape: tuple[int, ...] = ()
        self._thumbnail = self._searched_thumbnail = np.zeros(_THUMBNAIL_SIZE[::-1], np.uint8)
        self._since_detection = self._since_tiles = 0

    def start_frame(self, image: np.ndarray) -> tuple[list[ROI], bool]:
        """The ROIs in which hands are expected in the next frame, and whether detection is due."""
        self._since_detection, self._since_tiles = self._since_detection + 1, self._since_tiles + 1
        if image.shape != self._image_shape:
            self._tracks, self._image_shape = [], image.shape
            self._since_detection, self._since_tiles = _MAX_DETECTION_INTERVAL, _TILE_INTERVAL
        rois = [track.predict_roi() for track in self._tracks if track.missed <= _MAX_MISSED_TO_PROPOSE]
        self._thumbnail = cv2.cvtColor(cv2.resize(image, _THUMBNAIL_SIZE), cv2.COLOR_RGB2GRAY)
        is_changed = cv2.absdiff(self._thumbnail, self._searched_thumbnail) > _CHANGED_LEVEL
        scale = np.tile(np.divide(_THUMBNAIL_SIZE, image.shape[1::-1]), 2)
        for roi in rois:
            is_changed[get_slices(clip_box(scale * roi.bounds, is_changed.shape))] = False
        change = int(np.count_nonzero(is_changed)) / is_changed.size
        if change > _LARGE_CHANGE:  # after a cut, the hand at a track's position may be another one
            for track in self._tracks:
                track.votes = min(max(track.votes, -1.5), 1.5)
        sees_hand = any(track.id and not track.missed for track in self._tracks)
        return rois, (
            self._since_detection >= _MAX_DETECTION_INTERVAL
            or change > _LARGE_CHANGE
            or any(track.missed in _RETRY_FRAMES for track in self._tracks)
            or (change > _SMALL_CHANGE and self._since_detection >= _MIN_DETECTION_INTERVAL * sees_hand)
        )

    def start_detection(self) -> bool:
        """Record that this frame is searched, and return whether its tiles are due too."""
        self._searched_thumbnail, self._since_detection = self._thumbnail, 0
        is_due = self._since_tiles >= _TILE_INTERVAL
        self._since_tiles *= not is_due
        return is_due

    def has_lost_hand(self, instances: Sequence[Instance], max_drift: float) -> bool:
        """Whether any hand of the previous frame has no instance within `max_drift` of its ROI's center."""
        found = list(map(self._get_roi, instances))
        expected = [track.predict_roi() for track in self._tracks if track.id and not track.missed]
        return any(
            not any(roi.measure_offset(other) < max_drift and other.size > 0.55 * roi.size for other in found)
            for roi in expected
        )

    def update(self, instances: Sequence[Instance]) -> list[Instance]:
        """The instances with their tracks' sides and ids. A hand that is not yet confirmed has no id."""
        rois = list(map(self._get_roi, instances))
        matches = self._match(instances, rois)
        confirmed = [track for track in self._tracks if track.id]
        crossing = {
            track
            for track, other in itertools.permutations(confirmed, 2)
            if not (track.missed and other.missed) and track.roi.measure_offset(other.roi) < 0.9
        }
        tracks, hands = [], []
        for index, (instance, roi) in enumerate(zip(instances, rois, strict=True)):
            track = matches.get(index) or _Track(roi)
            track.follow(instance, roi, track in crossing)
            tracks.append(track)
            if not track.id and (instance.score >= self._min_score or track.likely_count >= _LIKELY_FRAMES):
                track.id = next(self._ids)
            hand = replace(instance, id=track.id, rightness=track.votes)
            hands.append(track.smooth(hand, self._anatomy, self._image_shape[:2]) if self._smooth else hand)
        lost = [track for track in confirmed if track not in tracks]
        for track in lost:
            track.miss(track in crossing)
        self._tracks = tracks + [track for track in lost if track.missed <= _MAX_MISSED]
        return hands

    def _get_roi(self, instance: Instance) -> ROI:
        if instance.pose:
            return instance.pose.roi
        return compute_box_roi(instance.box, min(math.sqrt(math.prod(self._image_shape[:2])), 640))

    def _match(self, instances: Sequence[Instance], rois: Sequence[ROI]) -> dict[int, _Track]:
        """The track of each instance that has one. The nearest pairs are matched first."""
        pairs = []
        for track in self._tracks:
            expected = track.predict_roi()
            for index, (instance, roi) in enumerate(zip(instances, rois, strict=True)):
                is_other_side = track.votes * instance.rightness < 0
                cost = roi.measure_offset(expected) + 0.25 * abs(instance.rightness) * is_other_side
                if cost < 0.8 + 0.06 * track.missed:
                    pairs.append((cost + 0.12 * (track.id is None), index, track))
        matches: dict[int, _Track] = {}
        for _, index, track in sorted(pairs, key=lambda pair: pair[0]):
            if index not in matches and track not in matches.values():
                matches[index] = track
        return matches
