"""Writes `finger` masks from MediaPipe 0.10.21: its hand landmarks as capsules, over its selfie mask.

    python mediapipe_masks.py IMAGES OUT

That release needs numpy 1, so this runs in an environment of its own and imports nothing from hand-bench.
The widths and the detection threshold were chosen on RHD's first 204 training frames.
"""

import sys
from pathlib import Path
from typing import Any

import cv2
import numpy as np

PERSON = 1
FIRST_ID = {"left": 2, "right": 8}
# Each part's id after a side's first, and its landmarks. The thumb begins in the ball of the hand.
FINGERS = {0: (1, 2, 3, 4), 2: (5, 6, 7, 8), 3: (9, 10, 11, 12), 4: (13, 14, 15, 16), 5: (17, 18, 19, 20)}
PALM, PALM_LANDMARKS = 1, [0, 1, 5, 9, 13, 17]
# As shares of the distance from the wrist to the middle finger's knuckle.
FINGER_WIDTH, THUMB_WIDTH, PALM_MARGIN = 0.25, 0.3, 0.4
DETECTION_THRESHOLD = 0.3


def draw_hand(mask: np.ndarray, landmarks: np.ndarray, side: str) -> None:
    """Draws 21 landmarks, each (x, y, depth) in pixels: the palm, then the fingers from far to near."""
    size = np.linalg.norm(landmarks[9] - landmarks[0])
    points = np.rint(landmarks[:, :2] - 0.5).astype(np.int32)
    palm, palm_id = cv2.convexHull(points[PALM_LANDMARKS]), FIRST_ID[side] + PALM
    cv2.fillConvexPoly(mask, palm, palm_id)
    cv2.polylines(mask, [palm], True, palm_id, max(round(PALM_MARGIN * size), 1))
    bones = [(part, list(joints[n : n + 2])) for part, joints in FINGERS.items() for n in range(3)]
    for part, ends in sorted(bones, key=lambda bone: -landmarks[bone[1], 2].sum()):
        width = (FINGER_WIDTH if part else THUMB_WIDTH) * size
        cv2.polylines(mask, [points[ends]], False, FIRST_ID[side] + part, max(round(width), 1))


def find_hands(image: np.ndarray, detector: Any) -> list[tuple[np.ndarray, str]]:
    """Each hand's landmarks and side."""
    found, (height, width) = detector.process(image), image.shape[:2]
    hands = []
    for hand, side in zip(found.multi_hand_landmarks or (), found.multi_handedness or (), strict=True):
        landmarks = np.array([(point.x, point.y, point.z) for point in hand.landmark]) * (
            width,
            height,
            width,
        )
        # MediaPipe names sides as they appear in a mirrored selfie.
        hands.append((landmarks, "right" if side.classification[0].label == "Left" else "left"))
    return hands


def main(images: Path, out: Path) -> None:
    from mediapipe import solutions

    paths = sorted(path for path in images.iterdir() if path.suffix.lower() in (".jpg", ".png"))
    out.mkdir(parents=True)
    with (
        solutions.hands.Hands(
            static_image_mode=True, min_detection_confidence=DETECTION_THRESHOLD
        ) as detector,
        solutions.selfie_segmentation.SelfieSegmentation() as selfie,
    ):
        for path in paths:
            if (pixels := cv2.imread(str(path))) is None:
                sys.exit(f"{path} cannot be read as an image.")
            image = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
            mask = np.where(selfie.process(image).segmentation_mask > 0.5, PERSON, 0).astype(np.uint8)
            for landmarks, side in find_hands(image, detector):
                draw_hand(mask, landmarks, side)
            cv2.imwrite(str(out / f"{path.stem}.png"), mask)
    print(f"Wrote {len(paths):,} masks to {out}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), Path(sys.argv[2]))
