import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from hand_bench import HandBenchError, load, schema_of

SPLITS = {"train": ["a", "b"], "val": ["c"], "test": ["d"]}
FRAMES = [(split, name) for split, names in SPLITS.items() for name in names]
VOC_COLOURS = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)], np.uint8)
MASK = np.zeros((12, 16), np.uint8)  # in the ids of `sides`
MASK[2:10, 2:12], MASK[4:6, 4:8] = 1, 2
SWAPPED_MASK = np.array([0, 2, 1], np.uint8)[MASK]


@pytest.fixture
def write_file(tmp_path, save, noise):
    """Writes text, a mask, or for a frame's name its image."""

    def write(path, content):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Image.Image):
            content.save(tmp_path / path)
        elif isinstance(content, np.ndarray):
            save(tmp_path / path, content)
        elif path.endswith(".jpg"):
            save(tmp_path / path, noise(ord(content)))
        else:
            (tmp_path / path).write_text(content)

    return write


def to_palette(mask):
    image = Image.fromarray(mask)
    image.putpalette([0, 0, 0, 255, 0, 0, 0, 255, 0])  # red is another class's colour in `sides`
    return image


def assert_loads(root, **options):
    splits = load("folder", root=root, **options)
    assert {split: list(dataset["id"]) for split, dataset in splits.items()} == SPLITS
    assert schema_of(splits).name == "sides"
    assert all(np.array_equal(mask, MASK) for dataset in splits.values() for mask in dataset["mask"])


@pytest.mark.parametrize(
    ("image_path", "mask_path"),
    [
        ("img_dir/{0}/{1}.jpg", "ann_dir/{0}/{1}.png"),
        ("images/{0}/{1}.jpg", "annotations/{0}/{1}.png"),
        ("{0}/images/{1}.jpg", "{0}/masks/{1}_mask.png"),
    ],
)
def test_mask_directories_load_with_their_splits(tmp_path, write_file, zipped, image_path, mask_path):
    for split, name in FRAMES:
        directory = {"train": "training", "val": "validation"}.get(split, split)
        write_file(image_path.format(directory, name), name)
        write_file(mask_path.format(directory, name), MASK if "masks" in mask_path else to_palette(MASK))
    assert_loads(tmp_path, schema="sides")
    assert_loads(zipped(tmp_path), schema="sides")


@pytest.mark.parametrize(
    ("class_file", "text", "mask"),
    [
        ("class_names.txt", "_background_\nright_hand\nleft_hand", to_palette(SWAPPED_MASK)),
        (
            "labelmap.txt",
            "# label:color_rgb:parts:actions\nbackground:0,0,0::\nR hand:0,128,0::\nL hand:128,0,0::\n",
            VOC_COLOURS[MASK],
        ),
    ],
    ids=["labelme", "cvat"],
)
def test_pascal_voc_uses_its_segmentation_lists_and_class_list(tmp_path, write_file, class_file, text, mask):
    for _, name in FRAMES:
        write_file(f"VOC2012/JPEGImages/{name}.jpg", name)
        write_file(f"VOC2012/SegmentationClass/{name}.png", mask)
        write_file(f"VOC2012/SegmentationObject/{name}.png", mask)
    for split, names in SPLITS.items():
        write_file(f"VOC2012/ImageSets/Segmentation/{split}.txt", "\n".join(names))
    write_file("VOC2012/JPEGImages/e.jpg", "e")
    write_file("VOC2012/ImageSets/Main/train.txt", "d\ne")
    write_file("VOC2012/ImageSets/Segmentation/trainval.txt", "a\nb\nc")
    write_file(class_file, text)
    assert_loads(tmp_path)
    assert_loads(tmp_path, schema="sides")


def test_mask_suffix_layout_maps_its_class_list_by_name(tmp_path, write_file):
    for split, name in FRAMES:
        directory = split.replace("val", "valid")
        write_file(f"{directory}/{name}.jpg", name)
        write_file(f"{directory}/{name}_mask.png", SWAPPED_MASK)
        write_file(f"{directory}/_classes.csv", "Pixel Value, Class\n0, background\n1, derecha\n2, left-hand")
    assert schema_of(load("folder", root=tmp_path)).names == ("background", "derecha", "left-hand")
    with pytest.raises(HandBenchError, match=r"class list.*'derecha'.*--labels"):
        load("folder", root=tmp_path, schema="sides")
    assert_loads(tmp_path, schema="sides", labels={"derecha": "right_hand"})


def make_coco(file_names, segmentation):
    polygon = [[2, 2, 12, 2, 12, 10, 2, 10]]
    document = {
        "images": [{"id": i, "file_name": n, "width": 16, "height": 12} for i, n in enumerate(file_names)],
        "categories": [
            {"id": 0, "name": "hands", "supercategory": "none"},
            {"id": 3, "name": "right_hand", "supercategory": "hands"},
            {"id": 7, "name": "left_hand", "supercategory": "hands"},
        ],
        "annotations": [
            {"image_id": i, "category_id": category, "segmentation": shape}
            for i in range(len(file_names))
            for category, shape in ((3, segmentation), (7, polygon))
        ],
    }
    return json.dumps(document)


COMPRESSED = coco_mask.encode(np.asfortranarray(MASK == 2, np.uint8))["counts"].decode()


@pytest.mark.parametrize(
    ("json_path", "image_path", "segmentation"),
    [
        ("{0}/_annotations.coco.json", "{0}/{1}.jpg", [[4, 4, 8, 4, 8, 6, 4, 6]]),
        ("annotations/instances_{0}2017.json", "{0}2017/{1}.jpg", {"size": [12, 16], "counts": COMPRESSED}),
        ("{0}.json", "images/{1}.jpg", {"size": [12, 16], "counts": [52, *[2, 10] * 3, 2, 102]}),
    ],
)
def test_coco_polygons_and_run_lengths(tmp_path, write_file, json_path, image_path, segmentation):
    for split, names in SPLITS.items():
        write_file(json_path.format(split), make_coco([f"{name}.jpg" for name in names], segmentation))
        for name in names:
            write_file(image_path.format(split, name), name)
    assert_loads(tmp_path)
    assert np.array_equal(load("folder", "test", root=tmp_path, schema="hand")[0]["mask"], MASK > 0)


@pytest.mark.parametrize(
    ("file_name", "segmentation", "message"),
    [
        ("a.jpg", [], "only a box"),
        ("a.jpg", [[1, 1, 5, 5]], "at least 3 points"),
        ("a.jpg", {"size": [12, 16], "counts": [5, 5]}, "do not cover"),
        ("a.jpg", {"size": [12, 16], "counts": "5o1o1o1o1o1"}, "run lengths"),
        ("a.jpg", [[0, 0, 1e9, 0, 5, 5]], "not valid COCO"),
        ("b.jpg", [], "'b.jpg', which is missing"),
    ],
)
def test_invalid_coco_raises(tmp_path, write_file, file_name, segmentation, message):
    write_file("a.jpg", "a")
    write_file("result.json", make_coco([file_name], segmentation))
    with pytest.raises(HandBenchError, match=message):
        load("folder", root=tmp_path)


def test_two_layouts_or_coco_files_of_unknown_splits_raise(tmp_path, write_file):
    for name, role in (("a", "fit"), ("b", "holdout")):
        write_file(f"{name}.jpg", name)
        write_file(f"{role}.json", make_coco([f"{name}.jpg"], [[4, 4, 8, 4, 8, 6]]))
    with pytest.raises(HandBenchError, match=r"holdout\.json.*--default-split"):
        load("folder", root=tmp_path)
    write_file("a_mask.png", MASK)
    with pytest.raises(HandBenchError, match=r"both _mask\.png files and COCO files"):
        load("folder", root=tmp_path)
