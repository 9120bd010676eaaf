"""Sample ids and split names. Reading a result needs them, so this module does not import `datasets`."""

import hashlib
from pathlib import PurePosixPath, PureWindowsPath

from hand_bench.errors import HandBenchError

MIRROR_SUFFIX = "_mirror"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
"""Each name that a split, its list or its subdirectory may have, and the split that it stands for."""


def get_frame_id(sample_id: str) -> str:
    """Return the id shared by a frame and its mirror."""
    return sample_id.removesuffix(MIRROR_SUFFIX)


def get_relative_path(sample_id: str, suffix: str) -> str:
    """Return the path of a sample's file in an output directory. Raise if the id would escape it."""
    parts = PurePosixPath(sample_id.replace("\\", "/")).parts
    if not parts or ".." in parts or PureWindowsPath(sample_id).anchor:
        raise HandBenchError(f"The id {sample_id!r} would be written outside the output directory.")
    return sample_id + suffix


def hash_to_fraction(name: str, purpose: str) -> float:
    """Return a number in [0, 1) from the name alone, so that adding frames moves none between splits."""
    return int.from_bytes(hashlib.sha256(f"{purpose}:{name}".encode()).digest()[:6]) / 2**48
