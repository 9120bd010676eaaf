// A photo or the webcam, with its hands drawn on it. The element #demo names the runtime and an exported
// file in data-runtime and data-model. `?model=` overrides the latter.

import { BONES, HandParser, Segmenter } from "./hand-parser.js";

const LONGEST_SIDE = 1280; // The parser takes any size, but the page shows no more than this.
const AVERAGED_FRAMES = 30;

const demo = document.getElementById("demo");
demo.innerHTML = `
  <fieldset disabled>
    <label>Photo <input type="file" accept="image/*"></label>
    <button>Start the webcam</button>
  </fieldset>
  <p role="status">Loading the model…</p>
  <canvas hidden aria-label="The image, with each finger in its own colour"></canvas>
  <p id="hands"></p>`;
const [controls, status, view, handList] = demo.children;
const [photoInput, cameraButton] = controls.elements;
const buffer = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
const video = Object.assign(document.createElement("video"), { muted: true, playsInline: true });
let parser;
let lastJob = Promise.resolve();

/** Runs `job` after all earlier ones, since a session takes one input at a time. */
function enqueue(job) {
  return (lastJob = lastJob.then(job, job));
}

/** Parses and draws one image, and returns the milliseconds that this took. */
async function showImage(source, sourceWidth, sourceHeight, method) {
  const start = performance.now();
  const scale = Math.min(1, LONGEST_SIDE / Math.max(sourceWidth, sourceHeight));
  const [width, height] = [sourceWidth, sourceHeight].map((side) => Math.max(Math.round(side * scale), 1));
  Object.assign(buffer.canvas, { width, height });
  // `predict` lays transparent pixels on white too.
  Object.assign(buffer, { fillStyle: "white", imageSmoothingQuality: "high" }).fillRect(0, 0, width, height);
  buffer.drawImage(source, 0, 0, width, height);
  const image = buffer.getImageData(0, 0, width, height);
  drawResult(image, await parser[method](image));
  return performance.now() - start;
}

function drawResult(image, { hands, mask, colours }) {
  const { data, width, height } = image;
  for (let index = 0; index < mask.length; index++) {
    for (let channel = 0; mask[index] && channel < 3; channel++) {
      data[4 * index + channel] = (data[4 * index + channel] + colours[3 * mask[index] + channel]) / 2;
    }
  }
  const context = Object.assign(view, { width, height, hidden: false }).getContext("2d");
  context.putImageData(image, 0, 0);
  for (const { box, joints, visibility } of hands) {
    const lineWidth = Math.max(1, (box[2] - box[0]) / 130, (box[3] - box[1]) / 130);
    Object.assign(context, { lineWidth, strokeStyle: "white" }).beginPath();
    for (const [from, to] of BONES) context.moveTo(...joints[from]), context.lineTo(...joints[to]);
    context.stroke();
    joints.forEach(([x, y], joint) => {
      Object.assign(context, { fillStyle: visibility[joint] > 0.5 ? "white" : "grey" }).beginPath();
      context.arc(x, y, lineWidth + 1, 0, 2 * Math.PI);
      context.fill();
    });
  }
  const lines = hands.map(({ side, raised }) => `A ${side} hand, with ${raised.join(", ") || "no finger"} raised.`);
  handList.innerText = lines.join("\n") || (parser instanceof HandParser ? "No hand found." : "");
}

async function showPhoto(file) {
  stopCamera();
  const bitmap = await createImageBitmap(file);
  const milliseconds = await enqueue(() => showImage(bitmap, bitmap.width, bitmap.height, "parse"));
  status.textContent = `Parsed ${view.width} × ${view.height} pixels in ${Math.round(milliseconds)} ms.`;
}

function stopCamera() {
  video.srcObject?.getTracks().forEach((track) => track.stop());
  video.srcObject = null;
  cameraButton.textContent = "Start the webcam";
  status.ariaLive = null;
}

async function runCamera() {
  if (!navigator.mediaDevices) throw Error("it needs HTTPS, or the address 127.0.0.1");
  controls.disabled = true;
  const stream = await navigator.mediaDevices.getUserMedia({ video: true }).finally(() => (controls.disabled = false));
  video.srcObject = stream;
  stream.getVideoTracks()[0].onended = () => reportError("The webcam stopped.")("it was disconnected");
  cameraButton.textContent = "Stop the webcam";
  status.ariaLive = "off"; // a screen reader would announce every frame
  photoInput.value = "";
  await video.play();
  await enqueue(() => parser.reset());
  for (let times = []; video.srcObject === stream; ) {
    // A frame that arrives during inference is then read at once.
    const nextFrame = new Promise((resolve) => video.requestVideoFrameCallback(resolve));
    times = [...times, await enqueue(() => showImage(video, video.videoWidth, video.videoHeight, "track"))];
    times = times.slice(-AVERAGED_FRAMES);
    const mean = times.reduce((total, time) => total + time) / times.length;
    status.textContent = `Tracking ${view.width} × ${view.height} pixels at ${Math.round(mean)} ms a frame.`;
    await nextFrame;
  }
}

function reportError(hint) {
  return (error) => {
    stopCamera();
    status.textContent = `${hint} (${error.message ?? error})`;
  };
}

async function loadParser() {
  const ort = await import(new URL(demo.dataset.runtime, location));
  const url = new URL(new URLSearchParams(location.search).get("model") ?? demo.dataset.model, location);
  if (url.origin !== location.origin) throw Error(`${url} is on another host`);
  const segmenter = await Segmenter.create(ort, url);
  return segmenter.hasMask ? segmenter : HandParser.create(ort, url);
}

photoInput.onchange = () => photoInput.files.length && showPhoto(photoInput.files[0]).catch(reportError("That image could not be parsed."));
cameraButton.onclick = () => (video.srcObject ? stopCamera() : runCamera().catch(reportError("The webcam did not start.")));

try {
  parser = await loadParser();
  status.textContent = "Choose a photo or start the webcam. Nothing leaves this browser.";
  controls.disabled = false;
} catch (error) {
  reportError(demo.dataset.hint ?? "The model did not load.")(error);
}
