from fractions import Fraction

import cv2
import numpy as np
import pytest
import torch

import zoo
from hand_bench import get_schema
from hand_bench.backends.torch_model import TorchModel

FINGER = get_schema("finger")
QUARTERS = np.array([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (220, 220, 220)]], np.uint8)
# Each finger of a right hand with its palm to the camera: its base, its tip, and its tip when curled.
JOINTS = {
    "thumb": ((14, 14), (42, -8), (-2, 0)),
    "index": ((15, -20), (21, -60), (13, -6)),
    "middle": ((5, -20), (6, -66), (4, -6)),
    "ring": ((-5, -20), (-9, -62), (-5, -6)),
    "pinky": ((-15, -20), (-24, -50), (-14, -8)),
}


@pytest.fixture(scope="session")
def draw_hand():
    """Draws a hand about 90 pixels long into a mask of `finger` ids, and returns its raised fingers' tips."""

    def draw(mask, centre, side="right", raised=tuple(JOINTS), scale=1):
        def place(point):
            x, y = scale * np.array(point) * (1 if side == "right" else -1, 1) + centre
            return round(x), round(y)

        cv2.rectangle(mask, place((-19, -20)), place((19, 24)), FINGER.names.index(f"{side}_palm"), -1)
        for name, (base, tip, curled) in JOINTS.items():
            end = tip if name in raised else curled
            cv2.line(mask, place(base), place(end), FINGER.names.index(f"{side}_{name}"), round(8 * scale))
        return {name: place(JOINTS[name][1]) for name in raised}

    return draw


class HandReader(TorchModel):
    """Reads parts from their `finger` colours, and like a real model the side from where the thumb is."""

    schema = FINGER
    crop_side = 96
    confused = False

    def coarse_logits(self, images):
        colours = torch.tensor(FINGER.colours).view(1, -1, 3, 1, 1) / 255
        logits = -30 * (images[:, None] - colours).square().sum(2)
        parts = torch.maximum(logits[:, 2:8], logits[:, 8:])
        across = torch.arange(images.shape[3])
        thumb, palm = ((parts[:, i] > -0.1).float() for i in (0, 1))
        thumb, palm = ((each * across).sum((1, 2)) / (each.sum((1, 2)) + 1e-6) for each in (thumb, palm))
        is_right = ((thumb > palm) != self.confused).view(-1, 1, 1, 1).float()
        return torch.cat([logits[:, :2], parts - 6 * is_right, parts - 6 * (1 - is_right)], 1)


@pytest.fixture
def require_weights():
    """Skips the test if an architecture has no shipped weights."""

    def require(name):
        if name not in zoo.list_models(pretrained=True):
            pytest.skip(f"{name} has no shipped weights")

    return require


@pytest.fixture
def hand_reader():
    return HandReader()


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """The run folder of a small network with random weights."""
    torch.manual_seed(0)
    network, folder = zoo.get("fast-scnn"), tmp_path_factory.mktemp("model") / "run"
    network.record = network.current_record("run").replace(resolution=64)
    zoo.save(network, folder)
    return folder


@pytest.fixture(scope="session")
def picture():
    return QUARTERS.repeat(24, 0).repeat(32, 1)


@pytest.fixture(scope="session")
def make_video(picture):
    """Writes a video with a frame at each of these times, and returns its path."""
    import av

    def make(
        path, milliseconds=(0, 100, 200), *, codec="libx264", turn=None, aspect=None, sound=0, **options
    ):
        mp4 = {"movflags": "+faststart"} if path.suffix == ".mp4" else {}
        with av.open(path, "w", container_options=mp4) as file:
            file.metadata["title"] = "a title"
            stream = file.add_stream(
                codec, 10, {"bf": "0", **options}, width=64, height=48, pix_fmt="yuv420p"
            )
            audio = file.add_stream("aac", 8000, layout="mono") if sound else None
            if path.suffix != ".avi":
                stream.codec_context.time_base = Fraction(1, 1000)
            if turn:
                stream.set_display_rotation(turn[0], hflip=turn[1])
            if aspect:
                stream.codec_context.sample_aspect_ratio = aspect
            for time in milliseconds:
                frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
                frame.pts, frame.time_base = time, Fraction(1, 1000)
                file.mux(stream.encode(frame))
            file.mux(stream.encode())
            if audio:
                silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound), np.float32), "fltp", "mono")
                silence.sample_rate, silence.pts = 8000, 0
                file.mux(audio.encode(silence) + audio.encode())
        return path

    return make


@pytest.fixture(scope="session")
def cut_video():
    """Cuts a video file off just before one of its frames, or some bytes into it."""
    import av

    def cut(path, frame, extra=0):
        with av.open(path) as file:
            position = list(file.demux(video=0))[frame].pos
        path.write_bytes(path.read_bytes()[: position + extra])
        return path

    return cut


@pytest.fixture
def camera(tmp_path, monkeypatch, make_video):
    """Camera 0 is a real capture of a file of 20 frames; any other is a capture of nothing."""
    clip, capture = make_video(tmp_path / "0.mp4", range(0, 2000, 100)), cv2.VideoCapture
    monkeypatch.setattr(cv2, "VideoCapture", lambda number: capture(str(clip)) if number == 0 else capture())
