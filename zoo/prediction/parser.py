"""The public entry point from images and videos to masks and hands. It does not import torch."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
from PIL import Image

from hand_bench.backends.adapter import as_model
from hand_bench.errors import HandBenchError
from hand_bench.inference.model_interface import Model, Normalisation
from hand_bench.inference.pipeline import Pipeline, RGBImage
from hand_bench.inference.results import Result
from hand_bench.io.files import StrPath
from hand_bench.io.images import IMAGE_SUFFIXES, MAX_PIXELS, ImageLike, read_image
from hand_bench.runtime.dependencies import explain_missing_modules
from hand_bench.schemas import Schema, SchemaLike
from zoo.factory import load_for_inference
from zoo.prediction import defaults
from zoo.prediction.video_io import Frame, is_video, read_camera, read_video

if TYPE_CHECKING:
    import torch

_BATCH_SIZE = 8


class HandParser:
    """Finds the hands in images and videos, with their masks, sides, fingers and any joints.

    A parser can be shared by threads, pickled and copied.

    Args:
        model: A name with weights, a run directory, an `hf://` address, an exported file, or a model. By
            default, `dinov2-s` for images and `fingerseg` for `track`, with the `finger` schema.
        refine: Whether to make a second pass over each hand. By default, if the weights trained on crops.
        mirrored: The images are selfie views, in which a right hand looks like a left one.
        max_hands: List only this many hands, the largest. By default, all.
        size: The (height, width) that the first pass sees. By default the weights' record decides.
        device: Where to run. By default a model stays where it is, and a name loads on a GPU if there is one.
        schema: A coarser schema to give the ids in, such as "finger" for weights that predict "parts".
        model_schema: For a module from outside the zoo, the classes of its logits.
        normalisation: For such a module, "imagenet", "none" for RGB in [0, 1], or means and deviations.

    Example:
        parser = zoo.HandParser("fingerseg")
        for hand in parser("photo.jpg").hands:
            print(hand.side, hand.raised)
    """

    def __init__(
        self,
        model: "StrPath | Model | torch.nn.Module | None" = None,
        *,
        refine: bool | None = None,
        mirrored: bool = False,
        max_hands: int | None = None,
        size: Sequence[int] | None = None,
        device: "str | torch.device | None" = None,
        schema: SchemaLike | None = None,
        model_schema: SchemaLike | None = None,
        normalisation: Normalisation | None = None,
    ) -> None:
        self._make_pipeline = partial(
            _make_pipeline,
            device=None if device is None else str(device),
            model_schema=model_schema,
            normalisation=normalisation,
            refine=refine,
            mirrored=mirrored,
            max_hands=max_hands,
            size=size,
            schema=schema or (defaults.SCHEMA if model is None else None),
        )
        if model is not None:
            self.pipeline = self._video_pipeline = self._make_pipeline(model)

    @cached_property
    def pipeline(self) -> Pipeline:
        """What parses images. A default model loads on first use."""
        return self._make_pipeline(defaults.IMAGE_MODEL)

    @cached_property
    def _video_pipeline(self) -> Pipeline:
        return self._make_pipeline(defaults.VIDEO_MODEL)

    @property
    def model(self) -> Model:
        """The model that parses images."""
        return self.pipeline.model

    @property
    def schema(self) -> Schema:
        """Names the ids of the masks."""
        return self.pipeline.schema

    @overload
    def __call__(self, pictures: ImageLike) -> Result: ...

    @overload
    def __call__(self, pictures: list[ImageLike] | tuple[ImageLike, ...]) -> list[Result]: ...

    def __call__(
        self, pictures: ImageLike | list[ImageLike] | tuple[ImageLike, ...]
    ) -> Result | list[Result]:
        """Parse an image, or a list of images in batches.

        Args:
            pictures: A path, a PIL image or an RGB array, or a list of them.

        Example:
            first, second = parser(["a.jpg", "b.jpg"])
        """
        if not isinstance(pictures, list | tuple):
            return self([pictures])[0]
        batches = batched(map(_read_input, pictures), _BATCH_SIZE)
        return [result for batch in batches for result in self.pipeline.parse(batch)]

    def track(
        self,
        source: StrPath | int | Iterable[ImageLike | Frame],
        *,
        search_always: bool = False,
        smooth: bool = True,
    ) -> Iterator[Result]:
        """Parse a stream frame by frame, keeping each hand's side and id.

        Args:
            source: A video file, a camera's number, or any iterable of images.
            search_always: Search every frame for new hands, and not only when the image has changed,
                and list each at once, however low its score.
            smooth: Filter the jitter of the joints, and debounce `raised`.

        Example:
            for result in parser.track("clip.mp4"):
                print(result.seconds, [hand.id for hand in result.hands])
        """
        frames = (
            frame if isinstance(frame, Frame) else (None, _read_input(frame))
            for frame in _open_stream(source)
        )
        return self._video_pipeline.track(frames, search_always, smooth)


def make_command_parser(
    model: str | None, for_video: bool = False, schema: SchemaLike | None = None, **options: Any
) -> HandParser:
    """A parser with the command's `--model`, or else with the default model and schema."""
    if model is None:
        model = defaults.VIDEO_MODEL if for_video else defaults.IMAGE_MODEL
        schema = schema or defaults.SCHEMA
    return HandParser(model, schema=schema, **options)


@explain_missing_modules()
def _make_pipeline(
    source: object,
    device: str | None,
    model_schema: SchemaLike | None,
    normalisation: Normalisation | None,
    **options: Any,
) -> Pipeline:
    is_name = isinstance(source, str | os.PathLike)
    if isinstance(source, str | os.PathLike):
        source = load_for_inference(source, device)
    model = as_model(source, model_schema, normalisation)
    if is_name or device is not None:
        model.move_to(device)
    return Pipeline(model, **options)


def _read_input(source: ImageLike) -> RGBImage:
    if isinstance(source, np.ndarray):
        if source.dtype == np.uint8 and source.shape[2:] == (3,) and 0 < source.size <= 3 * MAX_PIXELS:
            return np.array(source, order="C")  # a copy, since the caller may reuse its buffer
    elif isinstance(source, str | os.PathLike):
        if is_video(Path(source)):
            raise HandBenchError(
                f"{source} is a video. Loop over zoo.HandParser(model).track({os.fspath(source)!r}), which "
                "gives each frame's mask and hands, or run `hand-bench predict` on it."
            )
        if Path(source).expanduser().is_dir():
            raise HandBenchError(
                f"{source} is a directory. Pass a list of its images, or run `hand-bench predict` on it."
            )
    return read_image(source)


def _open_stream(source: StrPath | int | Iterable[ImageLike | Frame]) -> Iterable[ImageLike | Frame]:
    if isinstance(source, int):
        return read_camera(source)
    if isinstance(source, str | os.PathLike):
        path = Path(source).expanduser()
        if path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            raise HandBenchError(f"{path} is not a video. To track through images, pass a list of them.")
        return read_video(path)
    is_one_array = isinstance(source, np.ndarray) and source.shape[2:] in ((), (1,), (3,), (4,))
    if is_one_array or not isinstance(source, Iterable):
        given = "one image" if isinstance(source, np.ndarray | Image.Image) else f"a {type(source).__name__}"
        raise HandBenchError(
            f"`track` takes a video's path, a camera's number or an iterable of frames, not {given}."
        )
    return source
