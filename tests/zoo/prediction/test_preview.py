import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageGrab

import zoo
from zoo.prediction.preview import Preview
from zoo.prediction.video_io import open_video_writer, read_video


@pytest.fixture(scope="module")
def xvfb():
    """A private display, shared by all tests because Tk never closes its connection."""
    pytest.importorskip("tkinter")
    if not shutil.which("Xvfb"):
        pytest.skip("Xvfb is not installed")
    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@pytest.fixture
def shown(xvfb, monkeypatch):
    """The window's title and the screen after each frame. Escape is pressed at the fourth."""
    monkeypatch.setenv("DISPLAY", xvfb)
    captures, show_frame = [], Preview.show_frame

    def show_and_capture(preview, image):
        show_frame(preview, image)
        if preview.is_open:
            captures.append((preview.window.title(), image.copy(), ImageGrab.grab(xdisplay=xvfb)))
            if len(captures) == 4:
                preview.window.focus_force()
                preview.window.event_generate("<Escape>")

    monkeypatch.setattr(Preview, "show_frame", show_and_capture)
    return captures


def test_the_window_shows_the_camera_with_its_rate_until_escape(cli, model, camera, shown):
    status, _, err = cli("predict", "--camera", 0, "--show", "--model", model)
    assert status == 0, err
    assert len(shown) == 4
    title, image, screen = shown[-1]
    assert title.endswith("frames a second")
    below_caption = (0, 30, *image.size)
    assert np.array_equal(screen.crop(below_caption), image.crop(below_caption))


def test_closing_the_window_does_not_truncate_outputs(cli, model, shown, tmp_path, make_video):
    clip = make_video(tmp_path / "clip.mp4", range(0, 800, 100))
    assert cli("predict", clip, "--show", "--out", tmp_path, "--model", model)[0] == 0
    assert len(shown) == 4
    assert len(list(read_video(tmp_path / "overlays/clip.mp4"))) == 8


def test_missing_display_is_reported_before_any_work(cli, model, tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    status, _, err = cli("predict", tmp_path, "--show", "--out", tmp_path / "out", "--model", model)
    assert status == 1
    assert "--show needs" in err
    assert not (tmp_path / "out").exists()


def test_air_drawing_example_traces_the_index_tip(xvfb, tmp_path, monkeypatch, hand_reader, draw_hand):
    tips, parser = [], zoo.HandParser(hand_reader)
    with open_video_writer(tmp_path / "clip.mp4") as video:
        for index in range(6):
            mask = np.zeros((160, 240), np.uint8)
            tips.append(draw_hand(mask, (80 + 10 * index, 100), raised=("thumb", "index"))["index"])
            video.write_frame(hand_reader.schema.palette[mask], index / 10)
    monkeypatch.setattr(zoo, "HandParser", lambda _: parser)
    monkeypatch.setenv("DISPLAY", xvfb)
    monkeypatch.setattr(sys, "argv", ["air_drawing.py", "clip.mp4"])
    monkeypatch.chdir(tmp_path)
    runpy.run_path(Path(__file__).parents[3] / "examples/air_drawing.py")["window"].close()
    rows, columns = np.nonzero((np.asarray(Image.open("drawing.png")) == (255, 0, 255)).all(2))
    assert all(np.hypot(columns - x, rows - y).min() < 12 for x, y in tips)
