import io

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from hand_bench import HandBenchError, Schema, get_schema, read_mask, write_mask
from hand_bench.io.masks import resize_mask

FINGER = get_schema("finger")
IDS = np.array([[0, 1, 2, 13], [7, 7, 255, 0]], np.uint8)
VOC = [0, 0, 0, 128, 0, 0, 0, 128, 0] + [value for i in range(3, 256) for value in (i, 64, 200)]


BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (255, 0, 0), (0, 255, 0)
SHAPES = array_shapes(min_dims=2, max_dims=2, max_side=9)


def make_palette_image(palette, indices=IDS):
    image = Image.fromarray(np.array(indices, np.uint8))
    image.putpalette(palette if isinstance(palette, bytes) else np.ravel(palette).tolist())
    return image


def encode_png(image, **options):
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(np.uint8(image))).save(
        file, "PNG", **options
    )
    return file.getvalue()


def make_mask_strategy(schema):
    return arrays(np.uint8, SHAPES, elements=st.sampled_from([*range(len(schema)), 255]))


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(IDS),
        Image.fromarray(IDS.astype(np.uint16)),
        Image.fromarray(IDS).convert("RGB"),
        Image.fromarray(IDS).convert("RGBA"),
        Image.fromarray(IDS).convert("LA"),
        make_palette_image(VOC),
        make_palette_image(FINGER.palette.tobytes()),
        Image.fromarray(FINGER.palette[IDS]),
    ],
)
def test_every_way_to_save_a_mask_gives_the_same_ids(tmp_path, image):
    image.save(tmp_path / "mask.png")
    mask = read_mask(tmp_path / "mask.png", FINGER)
    assert mask.dtype == np.uint8
    assert np.array_equal(mask, IDS)


@pytest.mark.parametrize(
    ("image", "name", "message"),
    [
        (Image.new("RGB", (2, 2), (9, 99, 199)), "odd.png", "odd.png holds the colour"),
        (Image.fromarray(IDS), "lossy.jpg", "lossy.jpg is a JPEG"),
        (Image.fromarray(IDS), "lossy.webp", "lossy.webp is a lossy WEBP"),
        (Image.fromarray(np.full((2, 2), 257, np.uint16)), "deep.png", "deep.png holds 257"),
    ],
)
def test_ambiguous_masks_are_rejected_by_name(tmp_path, image, name, message):
    image.save(tmp_path / name)
    with pytest.raises(HandBenchError, match=message):
        read_mask(tmp_path / name, FINGER)


@pytest.mark.parametrize(
    ("image", "schema", "readings"),
    [
        (make_palette_image([BLACK, RED, GREEN], [[0, 1]]), "sides", {"ids": [0, 1], "colours": [0, 2]}),
        (make_palette_image([BLACK, RED, GREEN], [[0, 1]]), "finger", {"ids": [0, 1], "colours": [0, 8]}),
        (make_palette_image([WHITE, BLACK], [[1, 0]]), "hand", {"ids": [1, 0], "binary": [0, 1]}),
        (make_palette_image([WHITE, BLACK], [[1, 1]]), "hand", {"ids": [1, 1], "binary": [0, 0]}),
        (make_palette_image([GREEN, BLACK], [[1, 0]]), "hand", {"ids": [1, 0], "binary": [0, 1]}),
        (make_palette_image([BLACK, (7, 7, 7)], [[0, 1]]), "finger", {"ids": [0, 1], "colours": [0, 7]}),
        (Image.fromarray(np.array([[False, True]])), "finger", {"ids": [0, 1], "colours": [0, 255]}),
        ([[0, 255]], "hand", {"ids": [0, 255], "binary": [0, 1]}),
        (Image.fromarray(np.uint8([[0, 255]])).convert("P"), "hand", {"ids": [0, 255], "binary": [0, 1]}),
        ([[BLACK, WHITE]], "hand", {"ids": [0, 255], "binary": [0, 1]}),
    ],
)
def test_ambiguous_mask_raises_without_masks_option(image, schema, readings):
    with pytest.raises(HandBenchError, match="--masks"):
        read_mask(encode_png(image), schema)
    assert {way: read_mask(encode_png(image), schema, masks=way)[0].tolist() for way in readings} == readings


@pytest.mark.parametrize(
    "image",
    [[[0, 1]], make_palette_image([BLACK, WHITE], [[0, 1]]), Image.fromarray(np.array([[False, True]]))],
)
@pytest.mark.parametrize("masks", [None, "ids", "binary"])
def test_plain_two_class_mask_needs_no_choice(image, masks):
    assert read_mask(encode_png(image), "hand", masks=masks).tolist() == [[0, 1]]


def test_palette_of_only_the_colours_in_use_gives_no_ids():
    blue, yellow = (0, 0, 255), (255, 255, 0)
    assert read_mask(encode_png(make_palette_image([BLACK, blue, yellow], [[0, 2]])), "sides").tolist() == [
        [0, 2]
    ]
    renumbered = encode_png(make_palette_image([BLACK, yellow], [[0, 1]]))
    with pytest.raises(HandBenchError, match=r"2 colours.*3 classes.*--masks ids"):
        read_mask(renumbered, "sides")
    assert read_mask(renumbered, "sides", masks="ids").tolist() == [[0, 1]]


def test_schemas_own_white_is_its_class():
    schema = Schema("own", ["background", "glove"], [BLACK, WHITE])
    for masks in (None, "colours"):
        assert read_mask(encode_png([[BLACK, WHITE]]), schema, masks=masks).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("data", "masks", "message"),
    [
        (encode_png([[0, 128, 255]]), "binary", "not a binary mask"),
        (encode_png([[(0, 0, 0, 0), (0, 0, 0, 255)]]), None, "only in its transparency"),
        (encode_png([[BLACK, RED]]), "ids", "holds no ids"),
        (
            encode_png(make_palette_image([BLACK, GREEN], [[0, 1]])),
            "colours",
            "cannot be read by its colours",
        ),
        (
            encode_png([[0, 1]], save_all=True, append_images=[Image.new("L", (2, 1))]),
            None,
            "several images",
        ),
        (encode_png([[0, 1]]), "colors", "Did you mean 'colours'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_encoding_that_does_not_fit_raises(data, masks, message):
    with pytest.raises(HandBenchError, match=message):
        read_mask(data, "hand", masks=masks)


def test_lossless_webp_is_read_and_jpeg_inside_tiff_is_not(tmp_path):
    Image.fromarray(IDS).save(tmp_path / "a.webp", lossless=True)
    assert np.array_equal(read_mask(tmp_path / "a.webp", FINGER), IDS)
    Image.fromarray(IDS).save(tmp_path / "a.tif", compression="jpeg")
    with pytest.raises(HandBenchError, match="is a JPEG"):
        read_mask(tmp_path / "a.tif", FINGER)


def test_ids_in_16_bit_colour_are_not_flattened():
    data = cv2.imencode(".png", np.dstack([IDS] * 3).astype(np.uint16))[1].tobytes()
    assert np.array_equal(read_mask(data, FINGER), IDS)


def assert_correct_or_ambiguous(data, schema, mask):
    try:
        assert np.array_equal(read_mask(data, schema), mask)
    except HandBenchError as error:
        assert "--masks" in str(error)


@given(st.data(), st.sampled_from(["sides", "finger", "parts"]).map(get_schema))
def test_no_palette_changes_an_id(data, schema):
    mask = data.draw(make_mask_strategy(schema))
    colours = st.sampled_from([*schema.colours, WHITE, GREEN, (1, 1, 1), (2, 2, 2)])
    palette = data.draw(st.lists(colours, min_size=len(schema), max_size=len(schema)))
    file = encode_png(make_palette_image(palette + [WHITE] * (256 - len(schema)), mask))
    assert np.array_equal(read_mask(file, schema, masks="ids"), mask)
    assert_correct_or_ambiguous(file, schema, mask)


@given(st.data(), st.sampled_from(["sides", "finger", "parts"]).map(get_schema), st.booleans())
def test_no_renumbering_of_a_palette_changes_an_id(data, schema, in_grey):
    mask = data.draw(make_mask_strategy(schema))
    order = data.draw(st.permutations(np.unique(mask).tolist()))
    palette = [(i, i, i) if in_grey else schema.palette[i] for i in order]
    file = encode_png(make_palette_image(palette, np.vectorize(order.index)(mask)))
    assert np.array_equal(read_mask(file, schema, masks="colours"), mask)
    assert_correct_or_ambiguous(file, schema, mask)


@given(make_mask_strategy(FINGER), SHAPES, st.integers(1, 4))
def test_resizing_invents_no_id_and_whole_factors_lose_none(mask, size, factor):
    resized = resize_mask(mask, size)
    assert resized.shape == size
    assert set(resized.flat) <= set(mask.flat)
    larger = resize_mask(mask, (mask.shape[0] * factor, mask.shape[1] * factor))
    assert np.array_equal(larger, mask.repeat(factor, 0).repeat(factor, 1))
    assert np.array_equal(resize_mask(larger, mask.shape), mask)


def test_write_mask_round_trips_ids(tmp_path):
    write_mask(tmp_path / "mask.png", np.array([[0, 33, 255]], np.int64))
    assert read_mask(tmp_path / "mask.png").tolist() == [[0, 33, 255]]
    with pytest.raises(HandBenchError, match="256"):
        write_mask(tmp_path / "other.png", np.array([[256]]))
    assert [path.name for path in tmp_path.iterdir()] == ["mask.png"]


def test_resizing_blends_no_ids():
    assert resize_mask(np.array([[0, 10]]), (1, 4)).tolist() == [[0, 0, 10, 10]]
