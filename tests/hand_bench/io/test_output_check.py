import pytest

from hand_bench import HandBenchError
from hand_bench.io.files import lock_output_file, write_directory_atomically, write_text
from hand_bench.io.output_check import check_outputs


@pytest.fixture(autouse=True)
def _create_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        *("photos/a.jpg", "store/b.jpg", "own/Images/a.jpg", "own/masks/a.png", "own/schema.json"),
        *("voc/JPEGImages/a.jpg", "voc/SegmentationClass/a.png", "pairs/a.jpg", "pairs/a_mask.png"),
        *("dump/images/a.jpg", "dump/masks/a.png", "dump/frames.json", "unlabelled/images/a.jpg"),
        *("predictions/masks/a.png", "predictions/hands/a.json"),
    ):
        write_text(name, "{}")
    write_text("labelled/a.json", '{"version": "5", "shapes": []}')
    (tmp_path / "link").symlink_to("photos")
    (tmp_path / "photos/linked").symlink_to("../store")
    (tmp_path / "photos/cycle").symlink_to(".")
    (tmp_path / "out").mkdir()
    (tmp_path / "out/overlays").symlink_to("../photos")
    (tmp_path / "hard_link.jpg").hardlink_to("photos/a.jpg")


@pytest.mark.parametrize(
    ("output", "source", "relation"),
    [
        ("photos", "photos/", "is"),
        ("photos/export/new", "photos", "is inside"),
        ("missing/../photos/export", "photos", "is inside"),
        ("link/export", "photos", "is inside"),
        ("photos/export", "link", "is inside"),
        ("store/export", "photos", "is inside"),
        ("out", "photos", "is"),
        ("photos", "link/a.jpg", "contains"),
        ("hard_link.jpg", "photos/a.jpg", "is"),  # one inode with two names, as where case is ignored
    ],
)
def test_output_that_overlaps_source_raises(output, source, relation):
    with pytest.raises(HandBenchError, match=f"{relation} the input"):
        check_outputs([output], [source])


@pytest.mark.parametrize(
    "output",
    [
        *("own", "own/masks", "own/masks/new.png", "own/Images/a.jpg", "own/schema.json", "unlabelled/masks"),
        *("voc/SegmentationClass/a.png", "pairs/a_mask.png", "labelled/a.json", "labelled", "."),
    ],
)
def test_output_that_alters_ground_truth_raises(output):
    with pytest.raises(HandBenchError, match="ground truth"):
        check_outputs([output], marker="frames.json")


def test_earlier_output_is_replaceable_only_with_marker_and_unless_it_is_source():
    check_outputs(["dump"], marker="frames.json")
    with pytest.raises(HandBenchError, match="ground truth"):
        check_outputs(["dump"])
    with pytest.raises(HandBenchError, match="is the input"):
        check_outputs(["dump"], ["dump"], marker="frames.json")


def test_separate_outputs_pass():
    outputs = ["photos2", "predictions", "own/result.json", "new/masks", "unlabelled/sheet.jpg", None]
    assert check_outputs(outputs, ["photos", "dinov2-s", None]) is None


def test_lock_output_file_checks_sources_despite_overwrite():
    with pytest.raises(HandBenchError, match="inside the input"):
        lock_output_file("photos/a.jpg", True, ["photos"]).__enter__()


def test_stale_output_is_removed_only_after_success(tmp_path):
    stale = [tmp_path / "predictions/hands"]
    with pytest.raises(KeyError), write_directory_atomically("predictions", overwrite=True, stale=stale):
        raise KeyError
    assert stale[0].exists()
    with write_directory_atomically("predictions", overwrite=True, stale=stale) as temporary:
        write_text(temporary / "masks/a.png", "new")
    assert not stale[0].exists()
    assert (tmp_path / "predictions/masks/a.png").read_text() == "new"
