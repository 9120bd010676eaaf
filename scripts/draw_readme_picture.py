"""Draw docs/images/predictions.jpg: the first webcam frames of the test split, and dinov2-s's masks."""

from pathlib import Path

import hand_bench
import zoo
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay

COUNT = 6


def main() -> None:
    model = zoo.get("dinov2-s", pretrained=True, schema="finger")
    test = hand_bench.load("synth-finger", split="test")
    samples = test.select([i for i, view in enumerate(test["view"]) if view == "webcam"][:COUNT])
    frames = [(sample["id"], sample["image"]) for sample in samples]
    masks = [
        ("predicted", draw_overlay(image, zoo.predict(model, image), model.schema)) for _, image in frames
    ]
    picture = append_legend(draw_contact_sheet(frames + masks, COUNT, side=200), model.schema)
    picture.save(Path(__file__).parent.parent / "docs/images/predictions.jpg", quality=88)


if __name__ == "__main__":
    main()
