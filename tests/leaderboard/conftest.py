import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from hand_bench.data.registry import DATASETS
from hand_bench.data.splits import SplitInfo
from hand_bench.evaluation.accumulator import MetricAccumulator
from hand_bench.schemas import get_schema
from leaderboard.submissions.ground_truth import load_ground_truth


@pytest.fixture(scope="session")
def make_result():
    """A real result of tiny masks, with about `errors` of their pixels relabelled at random."""

    def make(errors=0.2, seed=0, *, dataset="rhd-sides", frames=30, truth_seed=99, split="test", **fields):
        dataset_entry = DATASETS[dataset]
        schema = get_schema(dataset_entry.schema or "sides")
        accumulator = MetricAccumulator(SplitInfo(dataset, 1, split, schema, dataset_entry.splits.get(split)))
        masks = np.random.default_rng(truth_seed).integers(len(schema), size=(frames, 8, 8), dtype=np.uint8)
        rng, shade = np.random.default_rng(seed), fields.pop("shade", None)
        image_digest = None if shade is None else bytes([shade])
        for index, mask in enumerate(masks):
            prediction = np.where(rng.random((8, 8)) < errors, rng.integers(len(schema), size=(8, 8)), mask)
            counts = accumulator.count(f"{index:05}", mask, prediction, index)
            accumulator.add(replace(counts, image_digest=image_digest))
        return accumulator.make_result(**fields)

    return make


@pytest.fixture
def board(tmp_path):
    return tmp_path / "leaderboard"


@pytest.fixture(scope="session")
def enter():
    """Adds a result to a board, as `submit` or `reproduce` would, and returns the file."""
    from leaderboard.submissions.entry import Attestation, Details
    from leaderboard.submissions.submit import add_entry, make_entry

    def add_to(board, name, result, *, reproduced=False, budget=None, **details):
        entry = make_entry(Details(name=name, **details), result, {})
        attestation = Attestation(entry_sha256=entry.sha256, budget=budget) if reproduced else None
        return add_entry(board, entry, attestation=attestation)

    return add_to


@pytest.fixture
def rhd(tmp_path):
    """A copy of RHD with three test frames of noise."""
    random = np.random.default_rng(0)
    for kind, highest, shape in (("color", 256, (32, 32, 3)), ("mask", 34, (32, 32))):
        directory = tmp_path / "subset/evaluation" / kind
        directory.mkdir(parents=True)
        for frame in range(3):
            pixels = random.integers(highest, size=shape, dtype=np.uint8)
            Image.fromarray(pixels).save(directory / f"{frame:05}.png")
    return tmp_path / "subset"


@pytest.fixture(scope="session")
def clip():
    """VGA frames in which a rendered person's hands move sideways."""
    image = load_ground_truth("synth-finger", "finger").samples[75].image().resize((704, 704))
    return [image.crop((4 * index, 150, 4 * index + 640, 630)) for index in range(10)]


@pytest.fixture(scope="module")
def chromium(clip, tmp_path_factory):
    """A browser that reaches only loopback, with `clip` as its camera."""
    from selenium import webdriver

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    import resource

    if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
        pytest.skip("Chromium cannot start under a limit on address space")
    driver, camera = shutil.which("chromedriver"), tmp_path_factory.mktemp("camera") / "clip.mjpeg"
    assert driver, "Install chromium-driver."  # without one, Selenium would download its own
    with camera.open("wb") as file:
        for frame in clip:
            frame.save(file, "JPEG", quality=95)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    flags = ["headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage", "window-size=1280,900"]
    flags += ["use-fake-device-for-media-stream", "use-fake-ui-for-media-stream"]
    flags += [f"use-file-for-fake-video-capture={camera}"]
    for flag in [*flags, "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.set_script_timeout(120)
        yield browser


@pytest.fixture
def edit():
    """Changes a JSON file's top-level keys, or with `result=` its result's."""

    def change(path, result=None, **fields):
        stored = json.loads(path.read_text()) | fields
        if result:
            stored["result"] |= result
        path.write_text(json.dumps(stored))

    return change
