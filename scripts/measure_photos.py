"""Measure a model through `zoo.HandParser` with its defaults, or MediaPipe, by the same rules.

    python scripts/measure_photos.py dinov2-s DATA [--sets whole pasted] [--overlays DIR]
    python scripts/measure_photos.py mediapipe DATA --python PYTHON

docs/weights.md describes the sets and their layout in DATA.
"""

import argparse
import functools
import pickle
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from measure_sets import FINGER, SETS, Measurer, Prediction, get_joints
from PIL import Image, ImageDraw

import zoo
from hand_bench.io.drawing import draw_overlay
from hand_bench.io.files import write_text
from zoo.prediction.video_io import read_video
from zoo.record import Record


class ParserPredictor:
    def __init__(self, model: str) -> None:
        self.parser = zoo.HandParser(model, schema=FINGER)

    def parse(self, pixels: np.ndarray) -> Prediction:
        result = self.parser(pixels)
        return Prediction(result.mask, [hand.to_json() for hand in result.hands])

    def track(self, path: Path) -> Iterator[tuple[np.ndarray, Prediction]]:
        for result in self.parser.track(path):
            yield np.asarray(result.image), Prediction(result.mask, [hand.to_json() for hand in result.hands])


class MediaPipePredictor:
    def __init__(self, python: str) -> None:
        command = [python, str(Path(__file__).with_name("measure_mediapipe.py"))]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert process.stdin and process.stdout
        self.requests, self.responses = process.stdin, process.stdout

    def parse(self, pixels: np.ndarray, is_video: bool = False) -> Prediction:
        pickle.dump((is_video, pixels.shape, pixels.tobytes()), self.requests)
        self.requests.flush()
        mask, hands = pickle.load(self.responses)
        return Prediction(np.frombuffer(mask, np.uint8).reshape(pixels.shape[:2]), hands)

    def track(self, path: Path) -> Iterator[tuple[np.ndarray, Prediction]]:
        for frame in read_video(path):
            yield (pixels := np.asarray(frame.image)), self.parse(pixels, is_video=True)


def save_overlay(
    directory: Path, name: str, pixels: np.ndarray, prediction: Prediction, is_correct: bool
) -> None:
    overlay = draw_overlay(Image.fromarray(pixels), prediction.mask, FINGER)
    draw = ImageDraw.Draw(overlay)
    for hand in prediction.hands:
        joints = get_joints(hand)[:, :2]
        for start in range(1, 21, 4):
            chain = [tuple(point) for point in joints[[0, *range(start, start + 4)]] if np.isfinite(point[0])]
            if chain:  # a model without joints lacks hidden fingers
                draw.line(chain, "white")
            for point in chain:
                draw.circle(point, 1.5, "white")
        draw.text(hand["box"][:2], " ".join([hand["side"], *hand["raised"]]), "yellow", anchor="lb")
    directory.mkdir(parents=True, exist_ok=True)
    overlay.save(directory / f"{'correct' if is_correct else 'wrong'}-{name}.jpg", quality=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("data_directory", type=Path)
    development_sets = [name for name in SETS if name not in ("ge", "rendered")]
    parser.add_argument(
        "--sets",
        nargs="+",
        choices=SETS,
        default=development_sets,
        help="by default, all but the test sets ge and rendered",
    )
    parser.add_argument("--every", type=int, default=1, metavar="N", help="measure every Nth image of a set")
    parser.add_argument("--python", default="python", help="an interpreter with mediapipe==0.10.21")
    parser.add_argument("--overlays", type=Path, help="write each image's overlay into this directory")
    parser.add_argument("--record", type=Path, help="update photo_scores in this config.json")
    arguments = parser.parse_args()
    if arguments.record and arguments.every != 1:
        parser.error("--record needs whole sets, so omit --every")
    is_peer = arguments.model == "mediapipe"
    predictor = MediaPipePredictor(arguments.python) if is_peer else ParserPredictor(arguments.model)
    measurer, scores = Measurer(predictor, arguments.data_directory, arguments.every), {}
    for name in arguments.sets:
        if arguments.overlays:
            measurer.on_image = functools.partial(save_overlay, arguments.overlays / name)
        for title, score in getattr(measurer, f"measure_{name.replace('-', '_')}")().items():
            print(f"{title}: {score}", flush=True)
            if title.startswith(("Model-labelled", "Hands found", "Empty scenes")):
                scores[title] = score
    if arguments.record:
        record = Record.load(arguments.record)
        write_text(arguments.record, record.replace(photo_scores=record.photo_scores | scores).to_json())


if __name__ == "__main__":
    main()
