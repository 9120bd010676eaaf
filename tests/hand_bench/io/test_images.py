import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from hand_bench import HandBenchError, read_image
from hand_bench.io.media import list_media

GREY = np.array([[0, 100, 255]], np.uint8)
RAMP = np.arange(256, dtype=np.uint8).reshape(8, 32)


@pytest.mark.parametrize(
    "source",
    [
        GREY,
        GREY[..., None],
        GREY / 255,
        GREY.astype(np.uint16) * 257,
        Image.fromarray(GREY.astype(np.uint16) * 257),
        Image.fromarray(GREY).convert("RGBA"),
        Image.fromarray(GREY).convert("CMYK"),
    ],
)
def test_any_form_becomes_rgb(source):
    assert np.array_equal(read_image(source), np.dstack([GREY] * 3))


def encode_image(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def make_exif(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif.tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_is_applied_once(kind, orientation):
    data = encode_image(Image.fromarray(RAMP).convert("RGB"), kind, exif=make_exif(orientation))
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert np.array_equal(read_image(read_image(data)), expected)


def test_heic_is_read_upright():
    # 64 x 32, red on the left and blue on the right, to be rotated a quarter clockwise.
    image = np.asarray(read_image(Path(__file__).with_name("turned.heic")))
    assert image.shape == (64, 32, 3)
    assert np.allclose(image[[8, 56], 16], [[255, 0, 0], [0, 0, 255]], atol=8)


def test_list_media_separates_images_from_other_media(tmp_path):
    Image.fromarray(RAMP).save(tmp_path / "b.avif", quality=100)
    Image.fromarray(RAMP).save(tmp_path / "c.JFIF", "JPEG", quality=100)
    for name in ("a.HEIC", "d.CR2", "e.wmv", "notes.txt", "._b.avif"):
        (tmp_path / name).touch()
    files, skipped = list_media(tmp_path)
    assert [path.name for path in files] == ["a.HEIC", "b.avif", "c.JFIF"]
    assert [path.name for path in skipped] == ["d.CR2", "e.wmv"]
    assert all(np.allclose(np.asarray(read_image(path))[..., 0], RAMP, atol=3) for path in files[1:])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("float.tif", RAMP / np.float32(255)),
        ("int32.tif", RAMP.astype(np.int32)),
        ("8-in-16.png", RAMP.astype(np.uint16)),
        ("10-in-16.tif", RAMP.astype(np.uint16) << 2),
        ("12-in-16.png", RAMP.astype(np.uint16) << 4),
        ("12-in-16-colour.png", np.dstack([RAMP] * 3).astype(np.uint16) << 4),
        ("12-in-16-colour.tif", np.dstack([RAMP] * 3).astype(np.uint16) << 4),
        ("12-in-16-colour.ppm", np.dstack([RAMP] * 3).astype(np.uint16) << 4),
        ("16-colour.png", np.dstack([RAMP] * 3).astype(np.uint16) * 257),
    ],
)
def test_high_bit_depth_keeps_its_brightness(tmp_path, name, values):
    cv2.imwrite(str(tmp_path / name), values)
    assert np.array_equal(read_image(tmp_path / name), np.dstack([RAMP] * 3))


def test_16_bit_jpeg_2000_keeps_its_brightness():
    grey = np.dstack([RAMP.repeat(8, 0).repeat(2, 1)] * 3)
    _, data = cv2.imencode(".jp2", grey.astype(np.uint16) << 4)
    assert np.allclose(read_image(data.tobytes()), grey, atol=3)


def make_tiff(values, tags):
    """An uncompressed TIFF of the ramp's size, with tags that pillow would not write."""
    tags = {256: 32, 257: 8, 258: 8 * values.itemsize, 273: 8, 279: values.nbytes} | tags
    directory = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in sorted(tags.items()))
    data = b"II*\0" + struct.pack("<I", 8 + values.nbytes) + values.tobytes()
    return data + struct.pack("<H", len(tags)) + directory + bytes(4)


def test_16_bit_tiff_extra_channel_is_not_transparency():
    values = np.dstack([RAMP] * 3 + [0 * RAMP]).astype("<u2") * 257
    assert np.array_equal(read_image(make_tiff(values, {262: 2, 277: 4, 338: 0})), np.dstack([RAMP] * 3))


@pytest.mark.parametrize(
    "values",
    [RAMP, RAMP.astype("<u2") * 257, RAMP.astype("<u2") << 4, RAMP / np.float32(255)],
    ids=["8", "16", "12-in-16", "float"],
)
def test_white_is_zero_tiff_is_inverted(values):
    data = make_tiff(values, {262: 0, 339: 3 if values.dtype.kind == "f" else 1})
    for source in (data, Image.open(io.BytesIO(data))):
        assert np.array_equal(read_image(source), np.dstack([255 - RAMP] * 3))


@pytest.mark.parametrize("values", [RAMP * np.float32(4), RAMP.astype(np.int32) - 9, np.float32([[np.nan]])])
def test_unknown_value_range_raises(values):
    with pytest.raises(HandBenchError, match="black and white are not known"):
        read_image(encode_image(Image.fromarray(values), "TIFF"))


def make_png(kind, contents, checksum=None):
    data = encode_image(Image.fromarray(RAMP), "PNG")
    checksum = zlib.crc32(kind + contents) if checksum is None else checksum
    return data[:33] + len(contents).to_bytes(4) + kind + contents + checksum.to_bytes(4) + data[33:]


def make_jpeg(marker, contents):
    data = encode_image(Image.fromarray(RAMP), "JPEG", quality=100)
    return data[:2] + bytes([0xFF, marker]) + (len(contents) + 2).to_bytes(2) + contents + data[2:]


MALFORMED_METADATA = {
    "exif that is not TIFF": make_png(b"eXIf", b"not exif"),
    "exif as bad hexadecimal": make_png(b"tEXt", b"Raw profile type exif\0\n\n\nzz"),
    "a wrong checksum": make_png(b"tEXt", b"Author\0me", checksum=0),
    "a short resolution": make_png(b"pHYs", b"\0"),
    "an unknown compression": make_png(b"iCCP", b"profile\0\x07abc"),
    "a short JFIF header": make_jpeg(0xE0, b"JFIF"),
    "a short profile": make_jpeg(0xE2, b"ICC_PROFILE\0"),
    "cut exif": make_jpeg(0xE1, b"Exif\0\0" + make_exif(1)[6:17]),
    "orientation 0": make_jpeg(0xE1, make_exif(0)),
}


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("case", MALFORMED_METADATA)
def test_malformed_metadata_is_ignored(case):
    assert np.allclose(np.asarray(read_image(MALFORMED_METADATA[case]))[..., 0], RAMP, atol=3)


def test_png_with_megabytes_of_xmp_is_read():
    info = PngImagePlugin.PngInfo()
    info.add_itxt("XML:com.adobe.xmp", "x" * 1_250_000, zip=True)
    assert read_image(encode_image(Image.fromarray(RAMP), "PNG", pnginfo=info)).size == (32, 8)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "AVIF", "WEBP"])
def test_truncated_file_raises_with_name(kind):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8))
    with pytest.raises(HandBenchError, match="photo"):
        read_image(encode_image(noise, kind)[:-600], "photo")


def test_multi_page_file_warns():
    pages = [Image.fromarray(RAMP), Image.fromarray(255 - RAMP)]
    with pytest.warns(UserWarning, match="stack.tif holds several images"):
        read_image(encode_image(pages[0], "TIFF", save_all=True, append_images=pages[1:]), "stack.tif")


def test_image_over_pixel_limit_raises(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "huge.png")
    with pytest.raises(HandBenchError, match=r"huge.png is 9000x9000.*80,000,000"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(
    "source", [np.zeros((3, 8, 8), np.uint8), np.full((8, 8, 3), 200.0), [1, 2], b"<html>"]
)
def test_invalid_source_raises(source):
    with pytest.raises(HandBenchError):
        read_image(source)


@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize(("scale", "outlier"), [(1, 1024), (1, 65535), (1 / 800, 1.5)])
def test_one_bright_pixel_changes_no_other_pixel(channel_count, scale, outlier):
    values = np.random.default_rng(0).integers(0, 801, (48, 64, channel_count), np.uint16) * scale
    expected = np.array(read_image(values))
    values[0, 0], expected[0, 0] = outlier, 255
    assert np.array_equal(read_image(values), expected)


def test_small_subject_on_black_keeps_its_brightness():
    values = np.zeros((800, 800), np.uint16)
    values[:8, :32] = RAMP.astype(np.uint16) << 4
    assert np.array_equal(np.asarray(read_image(values))[:8, :32, 0], RAMP)


@pytest.mark.parametrize("alpha", [0, 1, 255])
def test_constant_fourth_channel_of_screen_capture_is_ignored(alpha):
    capture = np.dstack([RAMP] * 3 + [np.full_like(RAMP, alpha)])
    for source in (capture, capture * np.uint16(257), encode_image(Image.fromarray(capture), "PNG")):
        assert np.array_equal(read_image(source), capture[..., :3])


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (RAMP.astype(np.uint16) + 29_000, "almost blank"),
        (RAMP / 255 / 255, "almost blank"),
        (np.dstack([RAMP] * 3 + [(RAMP < 4) * np.uint8(255)]), "90% transparent"),
    ],
)
def test_image_that_becomes_blank_warns(source, message):
    with pytest.warns(UserWarning, match=message):
        read_image(source)
