import base64
import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image


def _noise(seed, size=(12, 16)):
    return np.random.default_rng(seed).integers(0, 256, (*size, 3), np.uint8)


def _save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path, **options)
    return path


@pytest.fixture(scope="session")
def noise():
    """An RGB array that differs for every seed."""
    return _noise


@pytest.fixture(scope="session")
def save():
    return _save


@pytest.fixture(scope="session")
def zipped():
    """Packs a directory, under its own name, into a zip beside it."""

    def pack(directory):
        path = directory.with_name(f"{directory.name}.zip")
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for file in sorted(directory.rglob("*")):
                archive.write(file, file.relative_to(directory.parent))
        return path

    return pack


@pytest.fixture(scope="session")
def fake_rhd():
    """Writes RHD in its publisher's layout. Frame n's mask starts with the ids 1, 2, 4, 17, 18, 33, n."""

    def write(parent, train=3, test=2, side=16):
        top = parent / "RHD_published_v2"
        for directory, count, seed in (("training", train, 0), ("evaluation", test, 1000)):
            for number in range(count):
                mask = np.zeros((side, side), np.uint8)
                mask[0, :7] = [1, 2, 4, 17, 18, 33, number % 34]
                _save(top / directory / "color" / f"{number:05}.png", _noise(seed + number, (side, side)))
                _save(top / directory / "depth" / f"{number:05}.png", _noise(5000 + number, (side, side)))
                _save(top / directory / "mask" / f"{number:05}.png", mask)
            if count:
                (top / directory / f"anno_{directory}.pickle").write_bytes(b"never read")
        (top / "README").write_text("A mock.")
        return top

    return write


@pytest.fixture(scope="session")
def write_labelme():
    """Writes a LabelMe file and its 16x12 image. A shape is (label, points) or (label, points, type)."""

    def write(path, shapes=(("left_thumb", [[1, 1], [4, 4]], "rectangle"),), seed=0, embed=False, **fields):
        path.parent.mkdir(parents=True, exist_ok=True)
        file = io.BytesIO()
        Image.fromarray(_noise(seed)).save(file, "PNG")
        if not embed and "imagePath" not in fields:
            path.with_suffix(".png").write_bytes(file.getvalue())
        document = {
            "version": "5.5.0",
            "flags": {},
            "shapes": [dict(zip(("label", "points", "shape_type", "mask"), s, strict=False)) for s in shapes],
            "imagePath": path.with_suffix(".png").name,
            "imageData": base64.b64encode(file.getvalue()).decode() if embed else None,
            "imageHeight": 12,
            "imageWidth": 16,
            **fields,
        }
        path.write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding="utf-8")
        return path

    return write


@pytest.fixture(scope="session")
def write_pair():
    """Writes images/<name>.png and masks/<name>.png; the mask's first pixel is `first`."""

    def write(root, name, seed, first=2):
        mask = np.zeros((12, 16), np.uint8)
        mask[0, 0] = first
        _save(root / "images" / f"{name}.png", _noise(seed))
        _save(root / "masks" / f"{name}.png", mask)

    return write
