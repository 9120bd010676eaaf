"""examples/hand-parser.js, examples/index.html and the site's demo page in Chromium, served on loopback."""

import base64
import io
import re
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
from PIL import Image
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

import zoo
from hand_bench import get_schema
from hand_bench.inference import anatomy, estimation, joints, rois, tracking
from leaderboard.pages.build import build_site
from leaderboard.pages.site import SiteOptions
from leaderboard.submissions.ground_truth import load_ground_truth
from zoo.export.writer import export

REPOSITORY = Path(__file__).parents[2]
PALETTE = get_schema("finger").palette
PARSE_IMAGES = """
const [method, urls] = arguments;
const { HandParser } = await import("./hand-parser.js");
const results = [], calls = [];
const encode = ({ data, dims }) => [new Uint8Array(data.buffer).toBase64(), dims];
// Scripted networks, whose outputs are pseudo-random functions of their input.
async function run({ images }) {
  let state = images.data.reduce((hash, value) => (hash * 31 + value) % 2147483647, 1);
  const random = () => (state = (state * 48271) % 2147483647) / 2147483647 - 0.5;
  const make = (dims, getValue) =>
    ({ dims, data: Float32Array.from({ length: dims.reduce((a, b) => a * b) }, (_, i) => getValue(i)) });
  const [, height, width] = images.dims, cells = (height * width) / 64, noise = 0.5 * random();
  const getJoint = (joint, axis) => joint === 0 ? [0, 0.68, 0][axis]
    : [0.25 * (((joint - 1) >> 2) - 2.5), 0.1 - 0.26 * ((joint - 1) % 4), 0][axis] + noise * random();
  const outputs = height === 160 && width === 160 ? {
    joints: make([1, 21, 3], (i) => getJoint(Math.floor(i / 3), i % 3)),
    visibility: make([1, 21], () => 0.5 + random()),
    presence: make([1], () => (random() > -0.35 ? 0.9 + 0.2 * random() : 0.3)),
    right: make([1], () => 0.5 + random()),
    facing: make([1], () => 0.5 + random()),
    mask_logits: make([1, 9, 80, 80], (i) => Math.sin((i % 80) / 9 + Math.floor(i / 80) / 11)),
  } : {
    roi_maps: make([1, 6, height / 8, width / 8], (i) => random() - (i < cells && (i + 1) % 499 ? 5 : 0)),
    person_logits: make([1, 1, height / 4, width / 4], (i) => 4 * Math.sin(i / 700)),
  };
  calls.push([encode(images), Object.entries(outputs).map(([key, each]) => [key, encode(each)])]);
  return outputs;
}
function Tensor(_, data, dims) {
  return { data, dims };
}
const parser = await HandParser.create({ Tensor, InferenceSession: { create: () => ({ run }) } }, "a.onnx");
for (const url of urls) {
  const bitmap = await createImageBitmap(await (await fetch(url)).blob());
  const context = new OffscreenCanvas(bitmap.width, bitmap.height).getContext("2d");
  context.drawImage(bitmap, 0, 0);
  const image = context.getImageData(0, 0, bitmap.width, bitmap.height);
  const { hands, mask, colours } = await parser[method](image);
  results.push({ hands, colours, mask: mask.toBase64() });
}
return [results, calls];
"""

pytestmark = pytest.mark.skipif(
    not (REPOSITORY / "examples/node_modules").exists(), reason="run `npm install` in examples/"
)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Serves the examples with an exported model, and a site. `requests` logs each method and path."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            self.server.requests.append((self.command, self.path))

    root = tmp_path_factory.mktemp("served")
    examples = shutil.copytree(REPOSITORY / "examples", root / "examples", ignore=lambda *_: ["node_modules"])
    (examples / "node_modules").symlink_to(REPOSITORY / "examples/node_modules")
    export(zoo.get("fast-scnn", pretrained=True), examples / "model.onnx", overwrite=True)
    (root / "board").mkdir()
    build_site(root / "board", root / "site", SiteOptions(None, examples), alone=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=root)) as http:
        http.root, http.url, http.requests = root, f"http://127.0.0.1:{http.server_port}/", []
        threading.Thread(target=http.serve_forever, daemon=True).start()
        yield http
        http.shutdown()


def wait_for_status(browser, previous):
    """Return the page's status once it no longer contains `previous`."""
    read_status = "return document.querySelector('[role=status]')?.textContent ?? arguments[0]"
    WebDriverWait(browser, 120, 0.1).until(
        lambda _: previous not in browser.execute_script(read_status, previous)
    )
    return browser.execute_script(read_status)


def open_page(browser, url):
    browser.get(url)
    return wait_for_status(browser, "Loading")


def choose_photo(browser, path):
    browser.execute_script("document.querySelector('[role=status]').textContent = 'Waiting'")
    browser.find_element(By.TAG_NAME, "input").send_keys(str(path))
    return wait_for_status(browser, "Waiting")


def read_canvas(browser):
    encoded = browser.execute_script("return document.querySelector('canvas').toDataURL()").partition(",")[2]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))).convert("RGB"))


def test_javascript_has_the_thresholds_of_python():
    source = (REPOSITORY / "examples/hand-parser.js").read_text("utf-8")
    actual = {name: float(value) for name, value in re.findall(r"\b([A-Z_]+) = ([\d.]+)[,;]", source)}
    expected = {"RESOLUTION": zoo.get("fasthand").resolution}
    for module in (anatomy, estimation, joints, rois, tracking):
        expected |= {name[1:]: value for name, value in vars(module).items() if name[1:] in actual}
    assert len(expected) > 30 and {name: actual[name] for name in expected} == expected


def decode_array(text, shape, dtype=np.uint8):
    return np.frombuffer(base64.b64decode(text), dtype).reshape(shape)


def replay_network_calls(model, calls):
    """Check that each input of `model` matches one of the browser's, and return the browser's outputs."""
    inputs = [decode_array(*image)[0] for image, _ in calls]

    def find_outputs(image):
        errors = [
            cv2.norm(each, image, cv2.NORM_INF) if each.shape == image.shape else 255 for each in inputs
        ]
        assert min(errors) <= 1
        return {key: decode_array(*array, np.float32) for key, array in calls[np.argmin(errors)][1]}

    def run_network(name, images):
        outputs = list(map(find_outputs, images))
        return {key: np.concatenate([each[key] for each in outputs]) for key in outputs[0]}

    model.run_network = run_network


@pytest.mark.parametrize("method", ["parse", "track"])
def test_javascript_gives_the_hands_of_python(chromium, server, clip, method):
    parser, images = zoo.HandParser(zoo.get("fasthand")), clip
    if method == "parse":
        frames = [sample.image() for sample in load_ground_truth("synth-finger", "finger").samples[:2]]
        tiled = clip[0].resize((1000, 750))
        images = [*frames, tiled, clip[0].rotate(100, expand=True), Image.new("RGB", (50, 3))]
    for index, image in enumerate(images):
        image.save(server.root / f"{method}-{index}.png", compress_level=1)
    assert "Choose a photo" in open_page(chromium, f"{server.url}examples/")
    results, calls = chromium.execute_script(
        f"return (async () => {{ {PARSE_IMAGES} }})()",
        method,
        [f"/{method}-{index}.png" for index in range(len(images))],
    )
    replay_network_calls(parser.model, calls)
    expected_results = parser(images) if method == "parse" else list(parser.track(images))
    assert sum(len(expected.hands) for expected in expected_results) >= 6
    for actual, expected in zip(results, expected_results, strict=True):
        mask = decode_array(actual["mask"], expected.mask.shape)
        assert (mask != expected.mask).mean() < 0.001
        assert actual["colours"] == PALETTE[:14].ravel().tolist()
        for hand, reference in zip(actual["hands"], expected.hands, strict=True):
            states = reference.id, reference.side, reference.facing, list(reference.raised)
            assert (hand["id"], hand["side"], hand["facing"], hand["raised"]) == states
            assert np.abs(hand["joints"] - reference.joints).max() < 0.01
            assert hand["box"] == pytest.approx(reference.box, abs=1)
            assert [hand["score"], *hand["visibility"]] == pytest.approx(
                [reference.score, *reference.visibility]
            )


def test_the_site_tracks_a_camera_on_a_phone_and_sends_nothing(chromium, server, clip, tmp_path):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    chromium.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    chromium.get_log("browser")
    assert "Choose a photo" in open_page(chromium, f"{server.url}site/try.html")
    server.requests.clear()
    chromium.find_element(By.TAG_NAME, "button").click()
    assert "Tracking 640" in wait_for_status(chromium, "Choose")
    assert chromium.execute_script("return document.documentElement.scrollWidth") <= 360
    chromium.find_element(By.XPATH, "//button[.='Stop the webcam']").click()

    clip[0].resize((300, 1200)).save(tmp_path / "tall.png")
    choose_photo(chromium, tmp_path / "tall.png")
    assert "Parsed 300" in wait_for_status(chromium, "Tracking")
    size = chromium.find_element(By.TAG_NAME, "canvas").size
    assert size["height"] < 740 and size["width"] == pytest.approx(size["height"] / 4, abs=1)
    Image.new("RGBA", (40, 30)).save(tmp_path / "transparent.png")
    choose_photo(chromium, tmp_path / "transparent.png")
    assert read_canvas(chromium).mean() > 150  # white, perhaps tinted
    (tmp_path / "notes.png").write_text("not an image")
    assert "could not be parsed" in choose_photo(chromium, tmp_path / "notes.png")
    assert (server.requests, chromium.get_log("browser")) == ([], [])


def test_an_exported_segmentation_file_shows_its_mask(chromium, server, clip, tmp_path):
    clip[0].save(tmp_path / "photo.png")
    open_page(chromium, f"{server.url}examples/")
    assert "Parsed 640" in choose_photo(chromium, tmp_path / "photo.png")
    pixels = np.asarray(clip[0])
    [mask] = onnxruntime.InferenceSession(server.root / "examples/model.onnx").run(
        ["mask"], {"image": pixels}
    )
    expected = np.where(mask[..., None] > 0, pixels / 2 + PALETTE[mask] / 2, pixels)
    assert (np.abs(read_canvas(chromium) - expected).max(2) > 1).sum() < 0.01 * (mask > 0).sum()

    # Browsers leave `mediaDevices` out of a page that comes from another computer without HTTPS.
    chromium.execute_script("Object.defineProperty(navigator, 'mediaDevices', {value: null})")
    chromium.find_element(By.TAG_NAME, "button").click()
    assert "needs HTTPS" in wait_for_status(chromium, "Parsed")
    assert chromium.find_element(By.TAG_NAME, "input").is_enabled()


def test_a_missing_model_is_reported_with_a_hint(chromium, server):
    assert "export model.onnx" in open_page(chromium, f"{server.url}examples/?model=missing.onnx")
