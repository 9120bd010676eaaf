"""One timing of bench_track.py, in a new process: timing_worker.py MODEL MODE FILE WIDTH COUNT MAX_HANDS

MODEL is "mediapipe", in an environment that has it, or anything that `zoo.HandParser` takes. Decoding is not
timed. It prints one line when it has the first frame's hands, and JSON at the end.
"""

import json
import re
import sys
import time
from pathlib import Path

import cv2


def read_frames(path, width, count):
    is_video = path.endswith(".mp4")
    source = (
        cv2.VideoCapture(path, cv2.CAP_ANY, [cv2.CAP_PROP_N_THREADS, 1]) if is_video else cv2.imread(path)
    )
    for _ in range(count):
        if (pixels := source.read()[1] if is_video else source) is None:
            return
        if width:  # 16:9 for the video sizes, by padding, so that the hand keeps its proportions
            height = width * 9 // 16 if width in (1280, 1920) else width * 3 // 4
            pixels = cv2.resize(pixels, (height * 4 // 3, height))
            pixels = cv2.copyMakeBorder(pixels, 0, 0, 0, width - pixels.shape[1], cv2.BORDER_REPLICATE)
        yield cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)


def make_mediapipe(mode, max_hands):
    from mediapipe.python.solutions.drawing_utils import draw_landmarks
    from mediapipe.python.solutions.hands import HAND_CONNECTIONS, Hands
    from mediapipe.python.solutions.selfie_segmentation import SelfieSegmentation

    hands, selfie, writers = Hands(mode == "image", max_hands), SelfieSegmentation(), []

    def parse(pixels):
        found, mask = (
            hands.process(pixels).multi_hand_landmarks or [],
            selfie.process(pixels).segmentation_mask,
        )
        if mode == "command":  # MPEG-4, which is cheaper than our H.264: OpenCV's wheel has no such encoder
            if not writers:
                writers.append(
                    cv2.VideoWriter("out.mp4", cv2.VideoWriter_fourcc(*"mp4v"), 30, mask.shape[::-1])
                )
            overlay = cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)
            cv2.add(overlay, (40, 40, 0, 0), overlay, (mask > 0.5).view("uint8"))
            for landmarks in found:
                draw_landmarks(overlay, landmarks, HAND_CONNECTIONS)
            writers[0].write(overlay)
        return found

    return parse


def make_parser(model, mode):
    import zoo

    parser, pending = zoo.HandParser(model), []
    results = parser.track(pending.pop() for _ in range(sys.maxsize))

    def parse(pixels):
        pending[:] = [pixels]
        result = parser(pixels) if mode == "image" else next(results)
        return [(hand.raised, hand.joints) for hand in result.hands]

    return parse


def main(model, mode, path, width, count, max_hands):
    parse = make_mediapipe(mode, int(max_hands)) if model == "mediapipe" else make_parser(model, mode)
    seconds, hand_counts = [], []
    for pixels in read_frames(path, int(width), int(count)):
        start = time.perf_counter()
        hand_counts.append(len(parse(pixels)))
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 1:
            print(flush=True)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    measured = {
        "ms": 1000 * sum(seconds[1:]) / (len(seconds) - 1),
        "hands": sum(hand_counts) / len(hand_counts),
        "peak_mb": int(peak[1]) * 1024 / 1e6,
    }
    print(json.dumps(measured))


if __name__ == "__main__":
    main(*sys.argv[1:])
