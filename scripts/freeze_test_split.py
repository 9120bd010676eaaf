"""Render the test split of synth-finger and synth-parsing into the package, and the manual's contact sheet.

    python scripts/freeze_test_split.py

Scores on different frames cannot be compared. Once a version is released, raise the datasets' `version`
in hand_bench/data/registry.py whenever you run this.
"""

from pathlib import Path

from hand_bench.data.builtin.synth import FROZEN, freeze
from hand_bench.data.rendered_frames import get_image_path, get_mask_path, read_index
from hand_bench.io.drawing import append_legend, draw_contact_sheet, draw_overlay
from hand_bench.io.images import read_image
from hand_bench.io.masks import read_mask
from hand_bench.schemas import SCHEMAS

SHEET = Path(__file__).parents[1] / "docs/images/synth.jpg"


def main() -> None:
    freeze()
    finger, pictures = SCHEMAS["finger"], []
    for frame in read_index(FROZEN)[:12]:
        image = read_image(get_image_path(FROZEN, frame["id"]))
        mask = SCHEMAS["parts"].merge(read_mask(get_mask_path(FROZEN, frame["id"])), finger)
        pictures += [(frame["id"], image), (frame["view"], draw_overlay(image, mask, finger))]
    SHEET.parent.mkdir(exist_ok=True)
    append_legend(draw_contact_sheet(pictures, side=170), finger).save(SHEET, quality=82, optimize=True)
    size = sum(file.stat().st_size for file in FROZEN.rglob("*.*"))
    print(f"Wrote {FROZEN} ({size / 1e6:.1f} MB) and {SHEET}")


if __name__ == "__main__":
    main()
