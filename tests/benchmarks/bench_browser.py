"""The frame time of examples/index.html in Chromium at a phone's width, with a video file as its camera.

It runs examples/model.onnx, so export a model there first.
"""

import argparse
import re
import shutil
import statistics
import tempfile
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import cv2
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait


def write_mjpeg(video, path):
    capture = cv2.VideoCapture(video)
    with path.open("wb") as file:
        while (frame := capture.read()[1]) is not None:
            file.write(cv2.imencode(".jpg", frame)[1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video")
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--screenshot", help="A PNG file for the page as it is at the end.")
    arguments = parser.parse_args()
    handler = partial(SimpleHTTPRequestHandler, directory=Path(__file__).parents[2])
    with tempfile.TemporaryDirectory() as directory, ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        write_mjpeg(arguments.video, camera := Path(directory, "camera.mjpeg"))
        options = webdriver.ChromeOptions()
        options.binary_location = shutil.which("chromium")
        flags = ["headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"]
        flags += ["use-fake-device-for-media-stream", "use-fake-ui-for-media-stream"]
        flags += [f"use-file-for-fake-video-capture={camera}"]
        for flag in [*flags, "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]:
            options.add_argument(f"--{flag}")
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            phone = {"width": 390, "height": 740, "deviceScaleFactor": 1, "mobile": True}
            browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
            browser.get(f"http://127.0.0.1:{server.server_port}/examples/")
            wait, means = WebDriverWait(browser, 120), []
            wait.until(lambda _: browser.find_element(By.CSS_SELECTOR, "button:enabled")).click()
            status = browser.find_element(By.CSS_SELECTOR, "[role=status]")
            wait.until(lambda _: "Tracking" in status.text)
            for _ in range(arguments.seconds):
                time.sleep(1)
                means.append(int(re.search(r"(\d+) ms", status.text)[1]))
            if arguments.screenshot:
                browser.save_screenshot(arguments.screenshot)
        server.shutdown()
    print(f"{statistics.median(means)} ms a frame, with drawing (median of means over 30 frames): {means}")


if __name__ == "__main__":
    main()
