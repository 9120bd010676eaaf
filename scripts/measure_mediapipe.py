"""MediaPipe's side of measure_photos.py: it reads pickled frames on stdin, and writes masks and hands.

It runs in an environment of its own, which has mediapipe==0.10.21 and not hand-bench.
"""

import pickle
import runpy
import sys
from pathlib import Path
from typing import Any

import numpy as np
from mediapipe import solutions

BASELINE = runpy.run_path(str(Path(__file__).parents[1] / "leaderboard/baselines/mediapipe_masks.py"))
TIPS = {"thumb": 4, "index": 8, "middle": 12, "ring": 16, "pinky": 20}
MAX_HANDS_IN_IMAGE = 24


def describe_hand(joints: np.ndarray, side: str) -> dict[str, Any]:
    """A hand in the layout of `Hand.to_json`."""
    points = joints[:, :2]
    distances = np.linalg.norm(points - points[0], axis=1)
    is_clockwise = np.linalg.det(points[[5, 17]] - points[0]) > 0
    return {
        "id": None,
        "side": side,
        "box": [*points.min(0).tolist(), *points.max(0).tolist()],
        "raised": [name for name, tip in TIPS.items() if distances[tip] > 1.1 * distances[tip - 2]],
        "fingers": {name: {"tip": points[tip].tolist()} for name, tip in TIPS.items()},
        "joints": joints.tolist(),
        "facing": 1 if is_clockwise != (side == "right") else -1,
    }


def main() -> None:
    detectors = {False: solutions.hands.Hands(True, MAX_HANDS_IN_IMAGE), True: solutions.hands.Hands()}
    while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]  # a pipe is a BufferedReader
        is_video, shape, data = pickle.load(sys.stdin.buffer)
        found = BASELINE["find_hands"](np.frombuffer(data, np.uint8).reshape(shape), detectors[is_video])
        found.sort(key=lambda hand: -np.ptp(hand[0][:, :2], axis=0).prod())
        mask = np.zeros(shape[:2], np.uint8)
        for joints, side in found:
            BASELINE["draw_hand"](mask, joints, side)
        pickle.dump((mask.tobytes(), [describe_hand(*hand) for hand in found]), sys.stdout.buffer)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
