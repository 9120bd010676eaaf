import numpy as np
import pytest
from PIL import Image

from hand_bench import HandBenchError
from hand_bench.render import Backgrounds, render_scene
from hand_bench.render.random import Random


def test_real_images_mix_with_procedural_scenery(tmp_path):
    Image.new("RGB", (90, 60)).save(tmp_path / "black.jpg")
    backgrounds = Backgrounds(tmp_path)
    frames = [render_scene(seed, (32, 32), backgrounds=backgrounds) for seed in range(30)]
    flat = [np.median(frame.image[frame.mask == 0]) < 4 for frame in frames]
    assert 3 < sum(flat) < 22
    assert np.array_equal(frames[3].image, render_scene(3, (32, 32), backgrounds=Backgrounds(tmp_path)).image)


def test_backgrounds_accept_any_mode_shape_and_subdirectory(tmp_path):
    (tmp_path / "holiday").mkdir()
    Image.new("L", (3000, 2), 200).save(tmp_path / "holiday" / "Strip.PNG")
    Image.new("CMYK", (1, 1), (0, 0, 0, 55)).save(tmp_path / "dot.jpeg")
    (tmp_path / "._dot.jpeg").write_bytes(b"litter")
    (tmp_path / "notes.txt").write_text("mine")
    backgrounds = Backgrounds(str(tmp_path))
    assert len(backgrounds) == 2
    for seed in range(10):
        view = backgrounds.view(Random(str(seed)), (20, 30))
        assert view.shape == (20, 30, 4)
        assert view[..., :3].min() > 140


def test_large_directory_is_subsampled(tmp_path, monkeypatch):
    monkeypatch.setattr("hand_bench.render.backgrounds.MAX_IMAGE_COUNT", 3)
    for i in range(7):
        Image.new("RGB", (8, 8)).save(tmp_path / f"{i}.png")
    assert len(Backgrounds(tmp_path)) == 3


def test_errors_name_the_file(tmp_path):
    with pytest.raises(HandBenchError, match="nowhere is not a directory"):
        Backgrounds(tmp_path / "nowhere")
    with pytest.raises(HandBenchError, match="has no images"):
        Backgrounds(tmp_path)
    (tmp_path / "broken.jpg").write_bytes(b"")
    with pytest.raises(HandBenchError, match=r"broken\.jpg is empty"):
        Backgrounds(tmp_path)
