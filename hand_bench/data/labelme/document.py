"""What a LabelMe file holds, from the versions without a version key to 7."""

import base64
import json
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from hand_bench.errors import HandBenchError, format_validation_error
from hand_bench.io import stored_json

MAX_SHAPES = 20_000
MAX_COORDINATE = 1_000_000
MODEL_LABELLED = "model_labelled"
"""The file's flag that `annotate` ticks, and that a person unticks once the shapes are right."""

_UNLIMITED = MAX_COORDINATE
_POINT_COUNTS = {
    "polygon": range(1, _UNLIMITED),
    "rectangle": range(2, 5, 2),  # other editors of this format store all four corners
    "oriented_rectangle": range(4, 5),
    "rotation": range(4, 5),  # X-AnyLabeling's name for an oriented rectangle
    "circle": range(2, 3),
    "line": range(2, 3),
    "linestrip": range(1, _UNLIMITED),
    "point": range(1, 2),
    "mask": range(2, 3),
}

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Base64 = Annotated[
    bytes | None, BeforeValidator(lambda text: base64.b64decode(text) if isinstance(text, str) else text)
]


class Shape(BaseModel, coerce_numbers_to_str=True):
    label: str
    points: list[tuple[Coordinate, Coordinate]]
    shape_type: Annotated[str, BeforeValidator(lambda kind: kind or "polygon")] = "polygon"
    mask: Base64 = None

    @model_validator(mode="after")
    def _check_drawable(self) -> Self:
        kind = self.shape_type
        if kind not in _POINT_COUNTS:
            raise ValueError(f"the shape type {kind!r} is none of {', '.join(_POINT_COUNTS)}")
        if len(self.points) not in _POINT_COUNTS[kind]:
            min_count = _POINT_COUNTS[kind].start
            raise ValueError(f"the {kind} {self.label!r} has {len(self.points)} points but needs {min_count}")
        if kind == "mask" and not self.mask:
            raise ValueError(f"the mask shape {self.label!r} holds no mask")
        return self


class Document(BaseModel):
    shapes: list[Shape] = Field(max_length=MAX_SHAPES)
    flags: dict[str, Any] | None = None
    image_path: str | None = Field(None, alias="imagePath")
    image_data: Base64 = Field(None, alias="imageData")
    height: int | None = Field(None, alias="imageHeight")
    width: int | None = Field(None, alias="imageWidth")

    @property
    def model_labelled(self) -> bool | None:
        """None if no model ever drew in this file."""
        flag = (self.flags or {}).get(MODEL_LABELLED)
        return None if flag is None else bool(flag)


def parse_document(data: bytes, name: object) -> Document:
    try:
        return Document.model_validate(stored_json.parse_json(data, name))
    except ValidationError as error:
        raise HandBenchError(
            f"{name} is not a usable LabelMe file ({format_validation_error(error)}). Fix or move it."
        ) from error


def serialize_draft(shapes: list[Shape], image_name: str, height: int, width: int) -> str:
    """The text of a file of polygons that a model drew on the image beside it."""
    fields: dict[str, Any] = {
        "version": "5.5.0",
        "flags": {MODEL_LABELLED: True},
        "shapes": [{**shape.model_dump(), "group_id": None, "flags": {}} for shape in shapes],
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
    }
    return json.dumps(fields) + "\n"
