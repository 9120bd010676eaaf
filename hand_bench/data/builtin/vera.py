"""VERA-Hand (Benitez-Garcia and Takahashi): frames of IPN-Hand with verified joints and sides."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import datasets
import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from hand_bench.data.builtin.points import draw_point_mask
from hand_bench.data.builtin.published import FoundSplit, load_published_splits, require_root
from hand_bench.data.builtin.visible_points import Hand, select_visible_points
from hand_bench.data.readers.files import SourceFile, list_source_files
from hand_bench.data.readers.listing import read_source_image
from hand_bench.data.registry import Request
from hand_bench.data.splits import Row, make_row
from hand_bench.errors import HandBenchError, format_validation_error
from hand_bench.io import stored_json
from hand_bench.schemas import SCHEMAS, SIDES

LABEL_FILE = "vera_hand_gt.json"
IMAGES_ZIP = "VERA-Hand_images.zip"
WIDTH, HEIGHT = 640, 480

_Coordinate = Annotated[float, Field(strict=True, ge=-WIDTH, le=2 * WIDTH)]
_Joint = tuple[_Coordinate, _Coordinate] | tuple[None, None] | None


class _LabelledHand(BaseModel):
    is_right: Literal[0, 1]
    hand_pts: list[_Joint] = Field(min_length=21, max_length=21)

    def to_hand(self) -> Hand:
        return Hand(SIDES[self.is_right], np.array([joint or (None, None) for joint in self.hand_pts], float))


_ImageName = Annotated[str, Field(pattern=r"^[^/\\]+_[0-9]{6}\.jpg$")]
_LABELS = TypeAdapter(dict[_ImageName, Annotated[list[_LabelledHand], Field(max_length=2)]])


def load_splits(request: Request) -> dict[str, datasets.Dataset]:
    root, schema = require_root(request), SCHEMAS["sided"]
    merge = schema.merge_table(request.target_schema)
    files = list_source_files(Path(root))
    label_file = _find_label_file(files, root)
    labels = _read_labels(label_file)
    zips = [file for file in files if file.relative.name == IMAGES_ZIP and Path(root).is_dir()]
    zipped = list_source_files(Path(zips[0].location)) if zips else []
    images = {file.relative.name: file for file in zipped + files if file.relative.parent.name == "gt_imgs"}
    frames = {name.removesuffix(".jpg"): (images[name], label_file) for name in labels if name in images}
    if not frames:
        raise HandBenchError(f"{root} has none of VERA-Hand's frames. Put {IMAGES_ZIP} or gt_imgs/ there.")

    def read_row(name: str, sources: Sequence[SourceFile]) -> Row:
        stored, image = read_source_image(sources[0].location)
        if image.size != (WIDTH, HEIGHT):
            raise HandBenchError(
                f"{sources[0]} is {image.width}x{image.height}, but VERA-Hand's points lie on frames of "
                f"{WIDTH}x{HEIGHT}. Take the frames from {IMAGES_ZIP}; IPN-Hand's own are other frames."
            )
        points = select_visible_points([hand.to_hand() for hand in labels[f"{name}.jpg"]], WIDTH, HEIGHT)
        return make_row(name, stored, merge[draw_point_mask(points, (HEIGHT, WIDTH), schema)])

    missing = [name for name in labels if name not in images]
    return load_published_splits(request, {"test": FoundSplit(frames, missing)}, read_row)


def _find_label_file(files: Sequence[SourceFile], root: str) -> SourceFile:
    """The repository and the download each have the file, so a directory may hold it twice."""
    found = [file for file in files if file.relative.name == LABEL_FILE]
    if not found:
        raise HandBenchError(
            f"{root} has no {LABEL_FILE}. Give a directory that holds it and {IMAGES_ZIP}; both are linked "
            "from https://github.com/GibranBenitez/VERA-Hand."
        )
    if other := next((file for file in found[1:] if file.read() != found[0].read()), None):
        raise HandBenchError(f"{found[0]} and {other} differ. Remove one.")
    return found[0]


def _read_labels(file: SourceFile) -> dict[str, list[_LabelledHand]]:
    try:
        labels = _LABELS.validate_python(stored_json.parse_json(file.read(), file))
    except ValidationError as error:
        raise HandBenchError(
            f"{file} is not in VERA-Hand's documented format ({format_validation_error(error)}). "
            f"Fetch it again."
        ) from error
    joints = [joint for hands in labels.values() for hand in hands for joint in hand.hand_pts if joint]
    if joints and all((value or 0) <= 2 for joint in joints for value in joint):
        raise HandBenchError(f"The joints in {file} are not in pixels, as VERA-Hand's are. Fetch it again.")
    return labels
