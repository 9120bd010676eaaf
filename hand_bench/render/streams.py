"""The sampling weights and probabilities of each version of the renderer.

A version never changes once it is released, so that its seeds keep their frames. Version 1 is the stored
`synth-finger` and `synth-parsing` splits. Version 2 is wider, and is what the segmentation models train on.
Version 3 adds grips, viewpoints and hand shapes, for the networks that locate joints.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hand_bench.errors import HandBenchError
from hand_bench.render.hands import GESTURES


@dataclass(frozen=True, kw_only=True)
class Stream:
    """Mappings hold relative weights. Numbers are probabilities unless they say otherwise."""

    key: str
    """Appended to the seed, so that two versions share no frame."""
    views: Mapping[str, float]
    shown: Mapping[str, float]
    """Gestures of a hand shown to the camera."""
    casual: Mapping[str, float]
    """Gestures of any other hand."""
    indoor_image_probability: float
    min_crop_size: int
    """The minimum side of a crop in its source image, in pixels."""
    bystanders: Mapping[int, float] = field(default_factory=dict)
    touching_face: float = 0
    hands_together: float = 0
    any_roll: float = 0
    plain_backdrop: float = 0
    heavy_blur: float = 0
    dark: float = 0
    oblique_hands: float = 0
    """That a hand shown to the camera points at it, or has any orientation."""
    unusual_hands: float = 0
    """That the fingers' length and thickness and the palm's width come from wider ranges."""


_SHOWN = {name: gesture.shown for name, gesture in GESTURES.items() if gesture.shown or gesture.casual}
_CASUAL = {name: GESTURES[name].casual for name in _SHOWN}

STREAMS = {
    1: Stream(
        key="",
        views={"webcam": 47, "around": 35, "close-up": 7, "first-person": 6, "distant": 3, "away": 2},
        shown=_SHOWN,
        casual=_CASUAL,
        indoor_image_probability=0.27,
        min_crop_size=52,
    ),
    2: Stream(
        key=" version 2",
        views={
            "webcam": 21,
            "room": 25,
            "around": 24,
            "close-up": 8,
            "first-person": 5,
            "table": 8,
            "desk": 2.5,
            "away": 1.5,
            "empty": 4,
            "blank": 1,
        },
        shown=_SHOWN | {"free": 6, "counting": 10, "loop": 4, "caliper": 3, "bent": 1.5},
        casual=_CASUAL | {"free": 14, "counting": 2, "loop": 2, "caliper": 5, "bent": 4, "holding": 9},
        indoor_image_probability=0.38,
        min_crop_size=36,
        bystanders={0: 86, 1: 10, 2: 4},
        touching_face=0.2,
        hands_together=0.09,
        any_roll=0.33,
        plain_backdrop=0.04,
        heavy_blur=0.04,
        dark=0.04,
    ),
}
_GRIPS = {"open pinch": 16, "grasp": 10, "pointing": 9, "mixed": 12}
STREAMS[3] = replace(
    STREAMS[2],
    key=" version 3",
    views={**STREAMS[2].views, "around": 13, "first-person": 11, "orbit": 10, "table": 11, "desk": 3.5},
    shown={**STREAMS[2].shown, **_GRIPS, "loop": 7, "hush": 5},
    casual={**STREAMS[2].casual, **_GRIPS, "relaxed": 26, "holding": 12},
    indoor_image_probability=0.5,
    min_crop_size=30,
    heavy_blur=0.09,
    oblique_hands=0.2,
    unusual_hands=0.4,
)


def get_stream(version: int) -> Stream:
    if version not in STREAMS:
        raise HandBenchError(f"The renderer has versions 1 to {len(STREAMS)}, not {version!r}.")
    return STREAMS[version]
