import base64
import io
import json

import numpy as np
import pytest
from PIL import Image, ImageDraw

from hand_bench import HandBenchError, Schema, get_schema, load, read_labelme, read_mask
from hand_bench.data.labelme.labels import LabelMatcher

FINGER = get_schema("finger")
ALL = [[0, 0], [15, 11]]
SMALL = [[1, 1], [4, 4]]


def encode_image(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return base64.b64encode(file.getvalue()).decode()


@pytest.fixture
def drawn(tmp_path, write_labelme):
    def draw(*shapes, schema="finger", labels=None):
        return read_labelme(write_labelme(tmp_path / "a.json", shapes), schema, labels)[1]

    return draw


@pytest.mark.parametrize("folder", ["voc", "hands"])
def test_masks_equal_labelme_exports(samples, folder):
    root = samples / "data/labelme"
    schema = Schema(folder, (root / "expected" / folder / "class_names.txt").read_text().splitlines())
    dataset = load("folder", "all", root=root / folder, schema=schema)
    assert len(dataset) == len(list((root / folder).glob("*.json"))) > 0
    for sample in dataset:
        expected = read_mask(root / "expected" / folder / f"{sample['id']}.png")
        image, mask = read_labelme(root / folder / f"{sample['id']}.json", schema)
        assert np.array_equal(mask, expected)
        assert np.array_equal(sample["mask"], expected)
        assert np.array_equal(sample["image"], image)


@pytest.mark.parametrize("name", ["primitives/primitives.json", "no-version/apc2016_obj3.json"])
def test_every_shape_of_real_files_is_drawn(samples, name):
    path = samples / "data/labelme" / name
    labels = sorted({shape["label"] for shape in json.loads(path.read_bytes())["shapes"]})
    image, mask = read_labelme(path, Schema("own", ["background", *labels]))
    assert mask.shape == (image.height, image.width)
    assert np.unique(mask).tolist() == list(range(len(labels) + 1))


@pytest.mark.parametrize(
    ("points", "kind", "pixels"),
    [
        ([[1, 1], [4, 1], [4, 4], [1, 4]], "polygon", 16),
        ([[1.9, 1.9], [4.9, 1.9], [4.9, 4.9], [1.9, 4.9]], None, 16),
        ([[1, 1], [4, 1], [4, 4], [1, 4]], "oriented_rectangle", 16),
        ([[1, 1], [4, 1], [4, 4], [1, 4]], "rotation", 16),
        ([[1, 1], [4, 1]], "polygon", 4),
        ([[1, 1]], "polygon", 1),
        ([[-9, -9], [2, -9], [2, 2], [-9, 2]], "polygon", 9),
        ([[90, 90], [99, 90], [99, 99]], "polygon", 0),
        ([[4, 4], [1, 1]], "rectangle", 16),
        ([[6, 6], [9, 6]], "circle", 37),
        ([[6, 6]], "point", 97),
        ([[2, 5], [9, 5]], "line", 80),
        ([[2, 5], [5, 5], [9, 5]], "linestrip", 80),
    ],
)
def test_shapes_cover_the_pixels_that_labelme_gives_them(drawn, points, kind, pixels):
    assert np.count_nonzero(drawn(("person", points, kind))) == pixels


def test_mask_shape_is_pasted_at_its_rounded_corner_and_clipped(drawn):
    patch = encode_image(Image.fromarray(np.array([[1, 0, 1], [0, 255, 1]], np.uint8)))
    mask = drawn(("person", [[13.7, 3.2], [15.7, 4.2]], "mask", patch))
    assert np.argwhere(mask).tolist() == [[3, 14], [4, 15]]
    assert np.argwhere(drawn(("person", [[2, 3], [3, 3]], "mask", patch))).tolist() == [[3, 2]]


def test_huge_circle_is_drawn_only_inside_image(drawn, monkeypatch):
    expected = Image.new("L", (16, 12))
    ImageDraw.Draw(expected).ellipse((-90, -45, 10, 55), fill=1)
    monkeypatch.setattr(ImageDraw.ImageDraw, "ellipse", None)
    assert np.count_nonzero(drawn(("person", [[-40, 5], [10, 5]], "circle")) != np.asarray(expected)) <= 2
    assert drawn(("person", [[5, 5], [1e6, 5]], "circle")).all()
    assert drawn(("person", [[-999_990, 5], [7, 5]], "circle"))[5].tolist() == [1] * 8 + [0] * 8


@pytest.mark.parametrize(
    ("label", "name"),
    [
        *[(label, "left_thumb") for label in ("l_thumb", "L thumb", "Left-Thumb", "LeftThumb", "lthumb")],
        (" thumb.L\u00a0", "left_thumb"),
        ("r_medium", "right_middle"),
        ("r little", "right_pinky"),
        ("Right little finger", "right_pinky"),
        ("left hand palm", "left_palm"),
        ("left_index_tip", "left_index"),
        ("_background_", "background"),
    ],
)
def test_label_spelling_variants_match(label, name):
    assert FINGER.names[LabelMatcher(FINGER).match(label).id] == name


def test_label_without_a_side_matches_only_a_schema_without_sides(drawn):
    assert drawn(("little", SMALL, "rectangle"), schema=Schema("own", ["bg", "ring", "pinky"]))[1, 1] == 2
    with pytest.raises(HandBenchError, match=r"'little'.*nearest is '(left|right)_pinky'"):
        drawn(("little", SMALL, "rectangle"))


def test_classes_that_differ_only_in_spelling_need_their_exact_names():
    matcher = LabelMatcher(Schema("own", ["background", "a b", "b a"]))
    assert (matcher.match("a b").id, matcher.match("b a").id, matcher.match("A-B")) == (1, 2, None)


def test_unknown_label_names_the_file_and_the_nearest(drawn):
    with pytest.raises(HandBenchError, match=r"a\.json: the label 'l_tumb'.*nearest is 'left_thumb'"):
        drawn(("l_tumb", SMALL, "rectangle"))


def test_mapping_wins_over_spelling(drawn, tmp_path):
    mapping = {"Pulgar": "r thumb", "person": "__ignore__"}
    (tmp_path / "map.json").write_text(json.dumps(mapping), encoding="utf-8-sig")
    for labels in (mapping, tmp_path / "map.json"):
        mask = drawn(("person", ALL, "rectangle"), ("pulgar", SMALL, "rectangle"), labels=labels)
        assert (mask[0, 0], mask[1, 1]) == (255, 8)
    with pytest.raises(HandBenchError, match="sends 'a' to 'left_tumb'"):
        drawn(labels={"a": "left_tumb"})


def test_finer_labels_merge_into_a_coarser_schema(drawn):
    mask = drawn(("r_index", SMALL, "rectangle"), ("person", ALL, "rectangle"), schema="sides")
    assert (mask[0, 0], mask[1, 1]) == (0, 2)


def test_schema_without_a_background_rejects_class_0_label(drawn):
    with pytest.raises(HandBenchError, match='Put "background" first'):
        drawn(("thumb", SMALL, "rectangle"), schema=Schema("own", ["thumb", "index"]))
    assert drawn(("thumb", SMALL, "rectangle"), schema=Schema("own", ["thumb", "background"]))[0, 0] == 1


@pytest.mark.parametrize(
    ("first", "second", "seen"),
    [
        ("left_index", "person", "left_index"),
        ("left_palm", "person", "left_palm"),
        ("left_index", "left_palm", "left_index"),
        ("right_index", "left_palm", "right_index"),
        ("left_index", "left_ring", "left_ring"),
        ("left_ring", "left_index", "left_index"),
        ("right_palm", "left_palm", "left_palm"),
        ("left_index", "background", "background"),
        ("__ignore__", "person", "person"),
    ],
)
def test_later_shapes_win_except_person_or_palm(drawn, first, second, seen):
    mask = drawn((first, SMALL, "rectangle"), (second, ALL, "rectangle"))
    assert (FINGER.names[mask[1, 1]], FINGER.names[mask[0, 0]]) == (seen, second)


def make_rotated_exif():
    exif = Image.Exif()
    exif[0x0112] = 6
    return exif


def test_points_refer_to_the_upright_image(tmp_path, write_labelme, save, noise):
    save(tmp_path / "a.jpg", noise(0, (2, 4)), exif=make_rotated_exif())
    shapes = [("person", [[0, 3], [1, 3]], "rectangle")]
    path = write_labelme(tmp_path / "a.json", shapes, imagePath="a.jpg", imageHeight=4, imageWidth=2)
    image, mask = read_labelme(path, "finger")
    assert image.size == (2, 4)
    assert mask.tolist() == [[0, 0], [0, 0], [0, 0], [1, 1]]
    assert np.array_equal(load("folder", "all", root=tmp_path, schema="finger")[0]["image"], image)


def test_embedded_data_ignores_orientation(tmp_path, write_labelme, noise):
    data = encode_image(Image.fromarray(noise(0)), "JPEG", exif=make_rotated_exif())
    image, _ = read_labelme(write_labelme(tmp_path / "a.json", imageData=data), "finger")
    assert image.size == (16, 12)
    assert np.array_equal(load("folder", "all", root=tmp_path, schema="finger")[0]["image"], image)


@pytest.mark.parametrize(
    ("declared", "actual"),
    [
        ("..\\images\\b.png", "images/b.png"),
        ("../images/b.png", "images/b.png"),
        ("C:\\Users\\me\\b.png", "labels/b.png"),
        ("old name.jpg", "labels/a.png"),
    ],
)
def test_image_is_found_from_annotation_directory(
    tmp_path, write_labelme, save, noise, zipped, declared, actual
):
    root = tmp_path / "set"
    save(root / actual, noise(7))
    path = write_labelme(root / "labels/a.json", imagePath=declared)
    assert np.array_equal(read_labelme(path, "finger")[0], noise(7))
    assert np.array_equal(load("folder", "all", root=zipped(root), schema="finger")[0]["image"], noise(7))


def test_utf8_labels_load_and_other_encodings_are_named(tmp_path, write_labelme):
    path = write_labelme(tmp_path / "a.json", [("親指", SMALL, "rectangle")])
    schema = Schema("own", ["background", "親指"])
    assert read_labelme(path, schema)[1].sum() == 16
    path.write_bytes(path.read_text(encoding="utf-8").encode("gbk"))
    with pytest.raises(HandBenchError, match=r"a\.json cannot be read as JSON.*utf-8"):
        read_labelme(path, schema)


def test_byte_order_mark_crlf_and_key_order_change_nothing(tmp_path, write_labelme):
    path = write_labelme(tmp_path / "a.json", embed=True)
    clean = read_labelme(path, "finger")[1]
    text = json.dumps(json.loads(path.read_bytes()), sort_keys=True, indent=2)
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert np.array_equal(read_labelme(path, "finger")[1], clean)
    assert clean.any()


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"shapes": [("person", SMALL, "rotation")]}, "has 2 points but needs 4"),
        ({"shapes": [("person", SMALL, "cuboid")]}, "shape type 'cuboid'"),
        ({"shapes": [("person", SMALL, "mask")]}, "holds no mask"),
        ({"shapes": [("person", [[0, 0], [1e30, 0]], "circle")]}, "shapes.0.points"),
        ({"shapes": [("person", [[0, 0], [float("nan"), 0]], "circle")]}, "shapes.0.points"),
        ({"imageWidth": 32}, "drawn on an image of 32x12"),
        ({"imagePath": "gone.jpg"}, "'gone.jpg', is not there"),
        ({"imageData": "AAAA"}, "not an image"),
        ({"imageData": "A"}, "imageData"),
    ],
)
def test_invalid_file_error_names_cause(tmp_path, write_labelme, fields, message):
    with pytest.raises(HandBenchError, match=rf"a\.json.*{message}"):
        read_labelme(write_labelme(tmp_path / "a.json", **fields), "finger")


def test_copied_file_that_still_names_the_other_image_raises(tmp_path, write_labelme, save, noise):
    write_labelme(tmp_path / "a.json")
    path = write_labelme(tmp_path / "b.json", imagePath="a.png")
    save(tmp_path / "b.png", noise(1))
    with pytest.raises(HandBenchError, match=r"b\.json.*'a\.png'.*b\.png"):
        read_labelme(path, "finger")
