"""Fit the coefficients that decide `Finger.raised` from a mask, to the gestures of rendered hands.

    python scripts/fit_finger_rules.py

Each hand is used twice, with its true mask and with a model's, so that the rules tolerate mask errors.
"""

import argparse
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from sklearn.linear_model import LogisticRegression

import zoo
from hand_bench.inference.anatomy import RULES_FILE, Anatomy, measure_fingers
from hand_bench.io.files import write_text
from hand_bench.render.hands import GESTURES
from hand_bench.render.scene import render_crop
from hand_bench.schemas import FINGERS, get_schema

CROP_SIZE = 128
THUMB_IS_RAISED = {"out": True, "up": True, "beside": True, "across": False, "over": False, "touch": False}
FINGER_IS_RAISED = {"S": True, "C": False, "H": False, "O": False}

Example = tuple[np.ndarray, dict[str, bool], dict[str, list[float]]]
"""One hand's map of part numbers, `raised` where it is unambiguous, and the visible tips."""


def render_examples(model: str, crop_count: int) -> Iterator[Example]:
    """From those crops of the validation split that show one hand with a named gesture."""
    parser = zoo.HandParser(model, refine=False, size=(CROP_SIZE, CROP_SIZE))
    true_parts, predicted_parts = Anatomy(get_schema("parts")).part, Anatomy(parser.schema).part
    for seed in range(crop_count):
        frame = render_crop(seed, CROP_SIZE, split="val")
        areas = np.bincount(frame.instances.ravel(), minlength=3)[1:]
        side = int(areas[:2].argmax())
        gesture = GESTURES.get(frame.attributes["gestures"][side])
        if not gesture or areas.sum() > areas[side] or areas[side] < 0.04 * frame.mask.size:
            continue
        states = [THUMB_IS_RAISED.get(gesture.thumb), *map(FINGER_IS_RAISED.get, gesture.fingers)]
        joints, min_length = frame.joints[side, 1:, :2].reshape(5, 4, 2), 0.55 * math.sqrt(areas[side])
        # A straight finger that points at the camera has the outline of a curled one, so it has no label.
        labels = {
            name: is_raised
            for name, is_raised, (base, *_, tip) in zip(FINGERS, states, joints, strict=True)
            if is_raised is False or (is_raised and math.dist(base, tip) >= min_length)
        }
        tips = {
            name: tip[:2].tolist()
            for name, tip in zip(FINGERS, frame.joints[side, 4::4], strict=True)
            if tip[3]
        }
        yield true_parts[frame.mask], labels, tips
        result = parser(frame.image)
        if result.hands:
            yield predicted_parts[result.mask] * result.hands[0].mask, labels, tips


def fit_rules(examples: Iterable[Example]) -> dict[str, dict[str, dict[str, float]]]:
    """For each rule and finger, the coefficient of each feature.

    A finger is `folded` if its true tip is at the end of its mask that is nearer to the palm.
    """
    rows = defaultdict(list)
    for parts, labels, tips in examples:
        for name, shape in measure_fingers(parts, (0, 0), parts.shape).items():
            if name in labels:
                rows["raised", name].append((shape.features, labels[name]))
            if name in tips:
                outer, inner = (math.dist(tips[name], end) for end in (shape.tip, shape.base))
                if min(outer, inner) < 0.2 * math.sqrt(np.count_nonzero(parts)):
                    rows["folded", name].append((shape.features, inner < outer))
    rules: dict[str, dict[str, dict[str, float]]] = {"raised": {}, "folded": {}}
    for (rule, name), own in rows.items():
        features, targets = [list(row.values()) for row, _ in own], [label for _, label in own]
        regression = LogisticRegression(alpha=0.1, fit_intercept=False, max_iter=1000).fit(features, targets)
        rules[rule][name] = dict(zip(own[0][0], regression.coef_[0].round(2).tolist(), strict=True))
        print(f"{rule} {name}: {regression.score(features, targets):.1%} of {len(own):,} examples")
    return rules


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="fingerseg")
    parser.add_argument("--crops", type=int, default=2400)
    arguments = parser.parse_args()
    rules = fit_rules(render_examples(arguments.model, arguments.crops))
    write_text(RULES_FILE, json.dumps(rules, indent=1) + "\n")


if __name__ == "__main__":
    main()
