import copy
import io
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

import zoo
from hand_bench import HandBenchError, Schema, get_schema
from hand_bench.backends.adapter import as_model
from hand_bench.backends.torch_model import TorchModel
from hand_bench.render import render_scene
from zoo.prediction import defaults

FINGER = get_schema("finger")


@pytest.fixture
def reader(colour_reader):
    return as_model(colour_reader(), FINGER, "none")


def test_every_input_type_gives_the_upright_mask(reader, blocks, tmp_path):
    mask = blocks(0, (37, 61), classes=8)
    image, exif = Image.fromarray(FINGER.palette[mask]), Image.Exif()
    exif[274] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    for source in (image, image.convert("RGBA"), np.asarray(image), tmp_path / "turned.png"):
        predicted = zoo.predict(reader, source)
        assert predicted.dtype == np.uint8
        assert np.array_equal(predicted, mask)


class ConstantLogits(TorchModel):
    """Gives white pixels the logits `first` or, in a crop, `zoomed`. The rest is background."""

    schema = get_schema("sides")

    def __init__(self, first, zoomed):
        super().__init__()
        self.first, self.zoomed = first, zoomed

    def coarse_logits(self, images):
        white = (images.mean(1, keepdim=True) > 0.9).float()
        scores = torch.tensor(self.zoomed if images.shape[2:] == (192, 192) else self.first)
        return white * scores.view(1, 3, 1, 1) + (1 - white) * torch.tensor([1, 0, 0]).view(1, 3, 1, 1)


def make_white_box(side):
    picture = np.zeros((100, 120, 3), np.uint8)
    picture[10 : 10 + side, 20 : 20 + side] = 255
    return picture


@pytest.mark.parametrize(("side", "found"), [(70, True), (20, False)])
def test_overview_finds_a_close_up_hand(side, found):
    model = ConstantLogits(first=[1.0, 0, 0], zoomed=[0, 4.0, 3.9])
    assert not zoo.predict(model, make_white_box(side), refine=False).any()
    mask = zoo.predict(model, make_white_box(side), refine=True)
    assert np.abs((mask > 0).sum() - found * side**2) <= found * 4 * side


def test_mirrored_crop_cancels_side_bias():
    model = ConstantLogits(first=[0, 0, 1.0], zoomed=[0, 5.0, 0])
    mask = zoo.predict(model, make_white_box(20), refine=True)
    assert (mask[12:28, 22:38] == 2).all()


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (700, 900)])
@pytest.mark.parametrize("refine", [False, True])
def test_any_image_size(size, refine):
    model = ConstantLogits(first=[0, 0, 1.0], zoomed=[0, 5.0, 0])
    mask = zoo.predict(model, np.full((*size, 3), 255, np.uint8), refine=refine)
    assert mask.shape == size
    assert (mask == 2).all()


def test_mirrored_gives_the_sides_of_the_unmirrored_image():
    torch.manual_seed(0)
    model = as_model(torch.nn.Conv2d(3, 14, 3, padding=1), FINGER, "none")
    picture = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    selfie = picture[:, ::-1]
    assert np.array_equal(zoo.predict(model, selfie, mirrored=True), zoo.predict(model, picture)[:, ::-1])
    assert not np.array_equal(zoo.predict(model, selfie, mirrored=True), zoo.predict(model, selfie))


def test_video_error_names_the_call_that_works(reader, tmp_path, make_video):
    clip = make_video(tmp_path / "clip.mp4")
    with pytest.raises(HandBenchError, match=r"zoo\.HandParser\(model\)\.track\("):
        zoo.predict(reader, clip)
    assert len(list(zoo.HandParser(reader).track(clip))) == 3


def test_directory_is_rejected(reader, tmp_path):
    with pytest.raises(HandBenchError, match="is a directory"):
        zoo.HandParser(reader)(tmp_path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("none.mp4", "does not exist"),
        ("a.jpg", "not a video"),
        (cv2.VideoCapture(), "not a VideoCapture"),
        *(
            (np.zeros(shape, np.uint8), "not one image")
            for shape in [(9, 9), (9, 9, 1), (9, 9, 3), (9, 9, 4)]
        ),
    ],
)
def test_track_raises_on_invalid_source(reader, source, message):
    with pytest.raises(HandBenchError, match=message):
        next(zoo.HandParser(reader).track(source))


@pytest.mark.parametrize("max_hands", [0, -1, 1.5, "2"])
def test_invalid_max_hands_is_rejected(reader, max_hands):
    with pytest.raises(HandBenchError, match="max_hands must be"):
        zoo.HandParser(reader, max_hands=max_hands)


def test_external_module_needs_schema_and_normalisation(colour_reader, blocks):
    module, mask = colour_reader(), blocks(0, classes=8)
    with pytest.raises(HandBenchError, match=r"model_schema=.*normalisation="):
        zoo.predict(module, FINGER.palette[mask])
    assert np.array_equal(
        zoo.predict(module, FINGER.palette[mask], model_schema="finger", normalisation="none"), mask
    )


def test_schema_without_hand_classes_gives_a_mask_but_no_hands(picture):
    model = as_model(torch.nn.Conv2d(3, 3, 1), Schema("own", ["fondo", "mano", "objeto"]), "none")
    result = zoo.HandParser(model)(picture)
    assert result.mask.shape == picture.shape[:2]
    for call in (lambda: result.hands, lambda: zoo.HandParser(model, refine=True)):
        with pytest.raises(HandBenchError, match="hand_classes"):
            call()


def test_default_parser_uses_the_default_models(model, tmp_path, monkeypatch, picture):
    zoo.save(zoo.get("fast-scnn", schema="parts"), tmp_path / "parts")
    monkeypatch.setattr(defaults, "IMAGE_MODEL", str(tmp_path / "parts"))
    monkeypatch.setattr(defaults, "VIDEO_MODEL", str(model))
    parser = zoo.HandParser()
    assert np.array_equal(
        parser(picture).mask, zoo.HandParser(tmp_path / "parts", schema="finger")(picture).mask
    )
    assert np.array_equal(
        next(parser.track([picture])).mask, next(zoo.HandParser(model).track([picture])).mask
    )


def test_result_keeps_its_pixels_when_the_caller_reuses_the_buffer(reader, picture):
    buffer = picture.copy()
    result = zoo.HandParser(reader)(buffer)
    buffer[:] = 0
    assert np.array_equal(result.image, picture)


@pytest.mark.parametrize("size", [(40, 50), (1, 3000)])
def test_result_displays_in_a_notebook(reader, size):
    png = zoo.HandParser(reader)(FINGER.palette[np.full(size, 9)])._repr_png_()
    assert Image.open(io.BytesIO(png)).size == (min(size[1], 960), size[0])


@pytest.fixture(scope="module")
def scene():
    return render_scene(0, (160, 160), split="val", version=2).image


def test_threads_share_a_model_in_training_mode(scene):
    module = torch.nn.Sequential(torch.nn.Conv2d(3, 14, 3), torch.nn.BatchNorm2d(14), torch.nn.Dropout())
    parsers = [zoo.HandParser(module, model_schema="finger", normalisation="none") for _ in range(2)]
    image = scene[:24, :24]
    expected = parsers[0](image).mask
    with ThreadPoolExecutor(4) as pool:
        masks = list(pool.map(lambda parser: parser(image).mask, parsers * 20))
    assert all(np.array_equal(mask, expected) for mask in masks)
    assert all(layer.training for layer in module.modules())
    assert module[1].num_batches_tracked == 0


@pytest.mark.parametrize("name", ["fingerseg", "fasthand"])
def test_parser_and_result_can_be_pickled_copied_and_shared(name, scene, require_weights):
    require_weights(name)
    parser = zoo.HandParser(name)
    unused = pickle.loads(pickle.dumps(parser))
    expected = pickle.loads(pickle.dumps(parser(scene)))
    assert expected.hands[0].alpha.max() > 0.9
    copies = [unused, pickle.loads(pickle.dumps(parser)), copy.deepcopy(parser), copy.copy(parser), parser]
    with ThreadPoolExecutor(3) as pool:
        for result in pool.map(lambda each: each(scene), copies):
            assert np.array_equal(result.mask, expected.mask)
            assert result.hands[0].to_json() == expected.hands[0].to_json()


@contextmanager
def set_default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "make_context",
    [
        lambda: torch.autocast("cpu"),
        lambda: torch.device("meta"),
        lambda: set_default_dtype(torch.float64),
        torch.inference_mode,
    ],
)
def test_global_torch_state_does_not_change_the_result(make_context, model, scene):
    expected = zoo.HandParser(model)(scene).mask
    with make_context():
        assert np.array_equal(zoo.HandParser(model)(scene).mask, expected)


def test_reduced_matmul_precision_is_suspended_and_restored(reader, picture):
    flag, seen = torch.backends.mkldnn.matmul, []
    reader.module.register_forward_hook(lambda *_: seen.append(flag.fp32_precision))
    previous, flag.fp32_precision = flag.fp32_precision, "bf16"
    try:
        zoo.predict(reader, picture)
        assert (seen, flag.fp32_precision) == (["ieee"], "bf16")
    finally:
        flag.fp32_precision = previous


@pytest.mark.parametrize(
    "wrap", [torch.nn.DataParallel, lambda module: torch.compile(module, backend="eager")]
)
def test_wrapped_zoo_model_is_unwrapped(wrap):
    model = zoo.get("fast-scnn")
    assert zoo.HandParser(wrap(model)).model is model


@pytest.mark.parametrize("size", [(1, 300_000), (300_000, 1), (40, 50_000)])
@pytest.mark.parametrize("name", ["segmenter", "fasthand"])
def test_memory_follows_the_pixel_count_of_a_thin_image(hand_reader, name, size, require_weights):
    if name != "segmenter":
        require_weights(name)
    parser = zoo.HandParser(hand_reader if name == "segmenter" else name, size=(32, 256))
    image = FINGER.palette[np.full(size, 9)]
    tracemalloc.start()
    try:
        assert parser(image).mask.shape == size
        assert tracemalloc.get_traced_memory()[1] < 60e6 + 20 * image.nbytes
    finally:
        tracemalloc.stop()


def test_fasthand_imports_no_heavy_library_and_sends_no_telemetry(require_weights):
    require_weights("fasthand")
    code = """
import os, sys, numpy, zoo
next(zoo.HandParser("fasthand").track([numpy.zeros((64, 64, 3), "uint8")])).overlay()
print({"torch", "numba", "datasets", "pandas", "matplotlib"} & set(sys.modules))
print(os.environ["ORT_DISABLE_TELEMETRY"])
"""
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=environment).split() == [b"set()", b"1"]
