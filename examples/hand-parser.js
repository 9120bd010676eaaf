// Exported models in a browser, on onnxruntime-web. `Segmenter` gives a segmentation model's mask.
// `HandParser` runs a `fasthand` that you trained, through the pipeline of hand_bench/inference:
//
//   const parser = await HandParser.create(ort, "model.onnx");
//   const { hands, mask } = await parser.parse(imageData); // or parser.track(imageData) for each frame
//
// Images are ImageData. Coordinates are in pixels, and the center of the top left pixel is (0.5, 0.5).
// An ROI is a square { x, y, size, angle }, whose angle is in radians clockwise from the image's top.

export const FINGERS = ["thumb", "index", "middle", "ring", "pinky"];
/** Pairs of joint indices, in MediaPipe's order. */
export const BONES = Array.from({ length: 20 }, (_, index) => [index % 4 ? index : 0, index + 1]);
/** The RGB colour of each id of the `finger` schema. */
export const COLOURS = [
  0, 0, 0, 120, 125, 145,
  255, 148, 148, 22, 217, 200, 255, 234, 148, 148, 255, 157, 148, 193, 255, 246, 148, 255,
  255, 0, 0, 217, 100, 22, 255, 204, 0, 0, 255, 21, 0, 106, 255, 234, 0, 255,
];

const RESOLUTION = 288, STRIDE = 8, PERSON_STRIDE = 4, BASE_ROI_SIZE = 64, SIZE_MULTIPLE = 32;
const CROP_SIDE = 160, CROP_PADDING = 115, JOINT_MARGIN = 1.45, MAX_SUPERSAMPLING = 4, MAX_ROI_TO_IMAGE_RATIO = 20;
const MIN_DETECTION_SCORE = 0.2, MIN_TILE_SCORE = 0.35, MIN_TILE_PERSON_LEVEL = 96;
const MIN_TILE_SIDE = 416, MAX_TILES_PER_AXIS = 4, TILE_OVERLAP = 0.15;
const MIN_PRESENCE = 0.8, MIN_TRACKED_PRESENCE = 0.5, MIN_PRESENCE_TO_REFINE = 0.2;
const MAX_PASSES = 3, MAX_OFFSET = 0.1, MAX_LOG_SCALE = 0.18, MAX_ROTATION = 0.35, DUPLICATE_DISTANCE = 0.12;
const MAX_RAISED_FLEXION = 75, MIN_THUMB_SPREAD = 0.9;
// The id of each of the estimator's classes, for a left hand. Class 2 is any other hand.
const LEFT_IDS = [0, 1, 1, 2, 4, 5, 6, 7, 3], FIRST_OWN_CLASS = 3, RIGHT_ID_OFFSET = 6;

// Tracking. Intervals are in frames, and changes are fractions of the image outside the tracked ROIs.
const MIN_DETECTION_INTERVAL = 6, MAX_DETECTION_INTERVAL = 15, TILE_INTERVAL = 30, RETRY_FRAMES = [1, 2, 4, 8];
const SMALL_CHANGE = 0.003, LARGE_CHANGE = 0.2, CHANGED_LEVEL = 20, THUMBNAIL_WIDTH = 64, THUMBNAIL_HEIGHT = 48;
const MAX_MISSED = 20, MAX_MISSED_TO_PROPOSE = 2, MAX_DRIFT = 0.8, MAX_VOTES = 12;
const CERTAIN_SCORE = 0.85, LIKELY_SCORE = 0.8, LIKELY_FRAMES = 3;
const MIN_GAIN = 0.25, FULL_GAIN_DISTANCE = 0.15, HYSTERESIS = 0.12, DEBOUNCE_FRAMES = 3;

/** Finds hands, their joints and their finger masks. Await each call before the next. */
export class HandParser {
  #ort; #detector; #estimator; #detection;
  #tracker = new Tracker();

  /** `ort` is the onnxruntime-web module. `url` is the exported NAME.onnx, beside NAME.estimator.onnx. */
  static async create(ort, url) {
    const parser = new HandParser();
    parser.#ort = ort;
    parser.#detector = await ort.InferenceSession.create(String(url));
    parser.#estimator = await ort.InferenceSession.create(String(url).replace(/\.onnx$/, ".estimator.onnx"));
    return parser;
  }

  /**
   * Returns { hands, mask, colours } for one image. `mask` has an id of the `finger` schema for each pixel.
   * Each hand, largest first, has Python's id, side, score, box, joints, visibility, facing and raised.
   */
  async parse(image) {
    return assembleResult(image, ...(await this.#estimate(image, await this.#detect(image, true), [])));
  }

  /** Like `parse`, for the next frame of a stream: ids persist, joints are smoothed, and it is faster. */
  async track(image) {
    const tracker = this.#tracker;
    let { rois, mustDetect } = tracker.startFrame(image), mask, instances;
    if (!mustDetect) {
      [mask, instances] = await this.#estimate(image, { ...this.#detection, rois: [] }, rois);
      mustDetect = tracker.hasLostHand(instances);
    }
    if (mustDetect) {
      this.#detection = await this.#detect(image, tracker.startDetection());
      [mask, instances] = await this.#estimate(image, this.#detection, rois);
    }
    tracker.update(instances);
    for (const { id, pixels } of instances) if (!id) for (const index of pixels) mask[index] = 0;
    return assembleResult(image, mask, instances.filter(({ id }) => id));
  }

  /** Starts a new stream. */
  reset() {
    this.#tracker = new Tracker();
  }

  async #run(session, { data, width, height }) {
    return session.run({ images: new this.#ort.Tensor("uint8", data, [1, height, width, 3]) });
  }

  async #detect(image, searchTiles) {
    const { width, height } = image, rgb = copyBox(image, [0, 0, width, height]);
    const { rois, personLevels } = await this.#runDetector(rgb, [0, 0], MIN_DETECTION_SCORE);
    const levels = resizeBilinear(personLevels, width, height);
    for (const tile of searchTiles ? splitIntoTiles(width, height) : []) {
      if (!copyBox(levels, tile).data.some((level) => level > MIN_TILE_PERSON_LEVEL)) continue;
      const found = await this.#runDetector(copyBox(rgb, tile), tile, MIN_TILE_SCORE);
      rois.push(...found.rois.filter((roi) => roi.size < 0.3 * Math.sqrt(width * height)));
    }
    for (let index = 0; index < levels.data.length; index++) levels.data[index] >>= 7;
    return { rois, mask: levels.data };
  }

  async #runDetector(source, [left, top], minScore) {
    const [width, height] = computeWorkingSize(source.width, source.height);
    const [paddedWidth, paddedHeight] = [width, height].map((side) => Math.ceil(side / SIZE_MULTIPLE) * SIZE_MULTIPLE);
    const outputs = await this.#run(this.#detector, copyBox(resizeImage(source, width, height), [0, 0, paddedWidth, paddedHeight]));
    const [, , rows, columns] = outputs.roi_maps.dims, maps = outputs.roi_maps.data;
    const scaleX = source.width / width, scaleY = source.height / height, peaks = [];
    for (let cell = 0; cell < rows * columns; cell++) {
      if (maps[cell] <= Math.log(minScore / (1 - minScore))) continue;
      const row = Math.floor(cell / columns), column = cell % columns;
      const isHigher = (dy, dx) => maps[clamp(row + dy, 0, rows - 1) * columns + clamp(column + dx, 0, columns - 1)] > maps[cell];
      if ([-1, 0, 1].some((dy) => [-1, 0, 1].some((dx) => isHigher(dy, dx)))) continue;
      const [offsetX, offsetY, logSize, across, down] = [1, 2, 3, 4, 5].map((map) => clamp(maps[map * rows * columns + cell], -8, 8));
      const size = BASE_ROI_SIZE * Math.exp(logSize);
      peaks.push({
        logit: maps[cell],
        x: left + scaleX * (STRIDE * (column + 0.5) + (offsetX * size) / 4),
        y: top + scaleY * (STRIDE * (row + 0.5) + (offsetY * size) / 4),
        size: size * Math.sqrt(scaleX * scaleY),
        angle: Math.atan2(across, -down),
      });
    }
    const data = Uint8Array.from(outputs.person_logits.data, (logit) => clamp(128 + 16 * logit, 0, 255));
    const levels = { data, width: paddedWidth / PERSON_STRIDE, height: paddedHeight / PERSON_STRIDE };
    return {
      rois: peaks.sort((first, second) => second.logit - first.logit),
      personLevels: copyBox(levels, [0, 0, width / PERSON_STRIDE, height / PERSON_STRIDE]),
    };
  }

  async #estimate(image, detection, trackedRois) {
    const poses = [];
    for (const roi of selectRois([...trackedRois, ...detection.rois], image)) {
      const isTracked = trackedRois.includes(roi);
      const pose = await this.#estimatePose(image, roi, isTracked ? 2 : 1);
      const isPresent = pose.score > (isTracked ? MIN_TRACKED_PRESENCE : MIN_PRESENCE);
      if (isPresent && !poses.some((other) => isDuplicate(pose, other))) poses.push(pose);
    }
    const mask = detection.mask.slice(), isTaken = new Uint8Array(mask.length);
    const instances = poses.flatMap((pose) => {
      const { pixels, ids, box, area } = decodeMask(pose, image, mask, isTaken);
      if (pixels.length <= area / 2) return []; // earlier hands have most of its pixels, so it is a duplicate
      for (const index of pixels) isTaken[index] = 1;
      return [{ ...pose, pixels, ids, box }];
    });
    return [mask, instances];
  }

  /** A crop that was off center, scale or upright by more than `tolerance` is read again from its joints. */
  async #estimatePose(image, crop, tolerance) {
    for (let pass = 1; ; pass++) {
      const outputs = await this.#run(this.#estimator, cropRoi(image, crop));
      const values = outputs.joints.data, radius = crop.size / 2, cos = Math.cos(crop.angle), sin = Math.sin(crop.angle);
      const joints = Array.from({ length: 21 }, (_, joint) => {
        const [x, y, depth] = values.subarray(3 * joint, 3 * joint + 3);
        return [crop.x + radius * (x * cos - y * sin), crop.y + radius * (x * sin + y * cos), radius * (depth - values[2])];
      });
      const roi = computeRoi(joints), score = outputs.presence.data[0];
      const misalignment = Math.max(
        measureOffset(roi, crop) / MAX_OFFSET,
        Math.abs(Math.log(roi.size / crop.size)) / MAX_LOG_SCALE,
        Math.acos(Math.cos(roi.angle - crop.angle)) / MAX_ROTATION,
      );
      if (pass === MAX_PASSES || score < MIN_PRESENCE_TO_REFINE || misalignment <= tolerance) {
        return { joints, roi, crop, score, outputs, rightness: 2 * outputs.right.data[0] - 1 };
      }
      crop = roi;
    }
  }
}

/** Runs a segmentation file from `hand-bench export`: one pass that gives a mask, and no hands. */
export class Segmenter {
  #ort; #session;

  static async create(ort, fileUrl) {
    const segmenter = new Segmenter();
    segmenter.#ort = ort;
    segmenter.#session = await ort.InferenceSession.create(String(fileUrl));
    return segmenter;
  }

  /** False for an exported `fasthand`, which is for `HandParser`. */
  get hasMask() {
    return this.#session.outputNames.includes("mask");
  }

  async parse(image) {
    const { data, width, height } = copyBox(image, [0, 0, image.width, image.height]);
    const input = new this.#ort.Tensor("uint8", data, [height, width, 3]);
    const { mask, colours } = await this.#session.run({ image: input }, ["mask", "colours"]);
    return { hands: [], mask: mask.data, colours: colours.data };
  }

  track(image) {
    return this.parse(image);
  }

  reset() {}
}

/** Proposes each frame's ROIs, keeps ids and sides, and smooths joints and raised fingers. */
class Tracker {
  #tracks = []; #nextId = 1; #imageSize = ""; #sinceDetection = 0; #sinceTiles = 0;
  #thumbnail; #searchedThumbnail = new Uint8Array(THUMBNAIL_WIDTH * THUMBNAIL_HEIGHT);

  startFrame(image) {
    this.#sinceDetection++, this.#sinceTiles++;
    if (this.#imageSize !== `${image.width}x${image.height}`) {
      [this.#tracks, this.#imageSize] = [[], `${image.width}x${image.height}`];
      [this.#sinceDetection, this.#sinceTiles] = [MAX_DETECTION_INTERVAL, TILE_INTERVAL];
    }
    const rois = this.#tracks.filter((track) => track.missed <= MAX_MISSED_TO_PROPOSE).map(predictRoi);
    const { data } = resizeBilinear(image, THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT);
    this.#thumbnail = this.#searchedThumbnail.map((_, i) => 0.299 * data[4 * i] + 0.587 * data[4 * i + 1] + 0.114 * data[4 * i + 2] + 0.5);
    const scales = [THUMBNAIL_WIDTH / image.width, THUMBNAIL_HEIGHT / image.height];
    const boxes = rois.map((roi) => clipBox(getBounds(roi).map((edge, i) => edge * scales[i % 2]), THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT));
    const changed = this.#thumbnail.filter((level, index) => {
      if (Math.abs(level - this.#searchedThumbnail[index]) <= CHANGED_LEVEL) return false;
      const x = index % THUMBNAIL_WIDTH, y = Math.floor(index / THUMBNAIL_WIDTH);
      return !boxes.some(([left, top, right, bottom]) => left <= x && x < right && top <= y && y < bottom);
    });
    const change = changed.length / this.#thumbnail.length;
    // After a cut, the hand at a track's position may be another one.
    if (change > LARGE_CHANGE) for (const track of this.#tracks) track.votes = clamp(track.votes, -1.5, 1.5);
    const seesHand = this.#tracks.some((track) => track.id && !track.missed);
    const mustDetect =
      this.#sinceDetection >= MAX_DETECTION_INTERVAL ||
      change > LARGE_CHANGE ||
      this.#tracks.some((track) => RETRY_FRAMES.includes(track.missed)) ||
      (change > SMALL_CHANGE && (this.#sinceDetection >= MIN_DETECTION_INTERVAL || !seesHand));
    return { rois, mustDetect };
  }

  /** Records that this frame is searched, and returns whether its tiles are due too. */
  startDetection() {
    [this.#searchedThumbnail, this.#sinceDetection] = [this.#thumbnail, 0];
    const isDue = this.#sinceTiles >= TILE_INTERVAL;
    if (isDue) this.#sinceTiles = 0;
    return isDue;
  }

  hasLostHand(instances) {
    const expected = this.#tracks.filter((track) => track.id && !track.missed).map(predictRoi);
    return expected.some((each) => !instances.some(({ roi }) => measureOffset(each, roi) < MAX_DRIFT && roi.size > 0.55 * each.size));
  }

  /** Sets each instance's id, side, joints and raised fingers. An unconfirmed hand has no id. */
  update(instances) {
    const matches = this.#match(instances), confirmed = this.#tracks.filter((track) => track.id);
    const overlaps = (track, other) => track !== other && !(track.missed && other.missed) && measureOffset(track.roi, other.roi) < 0.9;
    const crossing = new Set(confirmed.filter((track) => confirmed.some((other) => overlaps(track, other))));
    const tracks = instances.map((instance) => {
      const track = matches.get(instance) ?? { roi: instance.roi, dx: 0, dy: 0, votes: 0, likelyCount: 0, missed: 0, id: null };
      // Where hands overlap, the measured center is unreliable, so the velocity adapts slowly.
      const gain = (crossing.has(track) ? 0.05 : 0.5) / (1 + track.missed), expected = predictRoi(track);
      track.dx += gain * (instance.roi.x - expected.x);
      track.dy += gain * (instance.roi.y - expected.y);
      track.votes = clamp(track.votes + instance.rightness, -MAX_VOTES, MAX_VOTES);
      track.likelyCount += instance.score >= LIKELY_SCORE;
      if (track.missed >= DEBOUNCE_FRAMES) track.joints = track.raised = undefined;
      [track.roi, track.missed] = [instance.roi, 0];
      if (instance.score >= CERTAIN_SCORE || track.likelyCount >= LIKELY_FRAMES) track.id ??= this.#nextId++;
      smoothTrack(track, instance);
      Object.assign(instance, { id: track.id, rightness: track.votes, joints: track.joints, raised: track.raised });
      return track;
    });
    const lost = confirmed.filter((track) => !tracks.includes(track));
    for (const track of lost) {
      if (!crossing.has(track)) track.dx = track.dy = 0; // only a hand behind another keeps moving
      Object.assign(track, { roi: predictRoi(track), missed: track.missed + 1, votes: 0.8 * track.votes });
    }
    this.#tracks = [...tracks, ...lost.filter((track) => track.missed <= MAX_MISSED)];
  }

  #match(instances) {
    const pairs = this.#tracks.flatMap((track) => instances.flatMap((instance) => {
      const sideCost = track.votes * instance.rightness < 0 ? 0.25 * Math.abs(instance.rightness) : 0;
      const cost = measureOffset(instance.roi, predictRoi(track)) + sideCost;
      return cost < 0.8 + 0.06 * track.missed ? [{ cost: cost + (track.id ? 0 : 0.12), instance, track }] : [];
    }));
    const matches = new Map();
    for (const { instance, track } of pairs.sort((first, second) => first.cost - second.cost)) {
      if (!matches.has(instance) && ![...matches.values()].includes(track)) matches.set(instance, track);
    }
    return matches;
  }
}

function predictRoi({ roi, dx, dy }) {
  return { ...roi, x: roi.x + dx, y: roi.y + dy };
}

/** Filters the joints with a gain that rises with their speed, and debounces the raised fingers. */
function smoothTrack(track, { joints, roi }) {
  track.joints = !track.joints ? joints : track.joints.map((previous, joint) => {
    const change = subtract(joints[joint], previous);
    const gain = Math.min(MIN_GAIN + Math.hypot(change[0], change[1]) / roi.size / FULL_GAIN_DISTANCE, 1);
    return previous.map((value, axis) => value + gain * change[axis]);
  });
  const extension = computeExtension(joints);
  if (!track.raised) [track.raised, track.disagreements] = [extension.map((margin) => margin > 0), FINGERS.map(() => 0)];
  track.disagreements = track.raised.map((isRaised, finger) =>
    (isRaised ? -1 : 1) * extension[finger] > HYSTERESIS ? track.disagreements[finger] + 1 : 0);
  if (track.disagreements.includes(DEBOUNCE_FRAMES)) {
    // Fingers that move together change together, and every count restarts, so no state is brief.
    track.raised = track.raised.map((isRaised, finger) => isRaised !== track.disagreements[finger] >= DEBOUNCE_FRAMES - 1);
    track.disagreements.fill(0);
  }
}

/** For each finger, a margin that is above 0 if it is raised. */
function computeExtension(joints) {
  const measureDistance = (first, second) => Math.hypot(...subtract(joints[first], joints[second]));
  return FINGERS.map((_, finger) => {
    const bones = BONES.slice(4 * finger + (finger === 0), 4 * finger + 4).map(([from, to]) => subtract(joints[to], joints[from]));
    const angles = bones.slice(1).map((bone, index) => {
      const dot = sum(bone.map((value, axis) => value * bones[index][axis]));
      return Math.acos(clamp(dot / (Math.hypot(...bone) * Math.hypot(...bones[index]) + 1e-9), -1, 1));
    });
    const margin = 1 - (sum(angles) * 180) / Math.PI / MAX_RAISED_FLEXION;
    const spread = measureDistance(4, 9) / (measureDistance(0, 9) + 1e-9);
    return finger ? margin : Math.min(margin, 2 * (spread / MIN_THUMB_SPREAD - 1));
  });
}

/** Returns the indices and left-hand ids of the pose's pixels that are not taken. It refines `person` in `mask`. */
function decodeMask({ crop, outputs }, { width, height }, mask, isTaken) {
  const [, classCount, rows, columns] = outputs.mask_logits.dims, side = crop.size < 400 ? 160 : 320;
  const labels = new Uint8Array(side * side), best = new Float32Array(side * side).fill(-Infinity);
  for (let label = 0; label < classCount; label++) {
    const data = outputs.mask_logits.data.subarray(label * rows * columns, (label + 1) * rows * columns);
    const scores = resizeBilinear({ data, width: columns, height: rows }, side, side).data;
    for (let i = 0; i < scores.length; i++) if (scores[i] > best[i]) (best[i] = scores[i]), (labels[i] = label);
  }
  const cos = (Math.cos(crop.angle) * side) / crop.size, sin = (Math.sin(crop.angle) * side) / crop.size;
  const [left, top, right, bottom] = clipBox(getBounds(crop), width, height);
  const pixels = [], ids = [], box = [width, height, 0, 0];
  let area = 0;
  for (let y = top; y < bottom; y++) {
    for (let x = left; x < right; x++) {
      const dx = x + 0.5 - crop.x, dy = y + 0.5 - crop.y, index = y * width + x;
      const column = Math.floor(side / 2 + dx * cos + dy * sin), row = Math.floor(side / 2 - dx * sin + dy * cos);
      if (column < 0 || column >= side || row < 0 || row >= side) continue;
      const label = labels[row * side + column];
      mask[index] = Math.min(label, 1);
      if (label < FIRST_OWN_CLASS) continue;
      area++;
      if (isTaken[index]) continue;
      pixels.push(index), ids.push(LEFT_IDS[label]);
      box[0] = Math.min(box[0], x), box[1] = Math.min(box[1], y), box[2] = Math.max(box[2], x + 1), box[3] = y + 1;
    }
  }
  return { pixels, ids, box, area };
}

function assembleResult({ width, height }, mask, instances) {
  const hands = instances.toSorted((first, second) => second.pixels.length - first.pixels.length).map((instance) => {
    const { id = null, score, box, joints, outputs, pixels, ids, rightness } = instance;
    pixels.forEach((index, position) => (mask[index] = ids[position] + (rightness > 0) * RIGHT_ID_OFFSET));
    const raised = instance.raised ?? computeExtension(joints).map((margin) => margin > 0);
    return {
      id, score, box, joints,
      side: rightness > 0 ? "right" : "left",
      visibility: joints.map(([x, y], joint) => (x >= 0 && y >= 0 && x <= width && y <= height ? outputs.visibility.data[joint] : 0)),
      facing: outputs.facing.data[0] > 0.5 ? 1 : -1,
      raised: FINGERS.filter((_, finger) => raised[finger]),
    };
  });
  return { hands, mask, colours: COLOURS };
}

// ROIs.

/** The ROI of 21 joints, in which the knuckles are above the wrist. */
function computeRoi(joints) {
  const [across, down] = [0, 1].map((axis) => sum([5, 9, 13, 17].map((joint) => joints[joint][axis])) / 4 - joints[0][axis]);
  const angle = Math.atan2(across, -down), cos = Math.cos(angle), sin = Math.sin(angle);
  const rotated = [joints.map(([x, y]) => x * cos + y * sin), joints.map(([x, y]) => y * cos - x * sin)];
  const [u, v] = rotated.map((values) => (Math.min(...values) + Math.max(...values)) / 2);
  const extent = Math.max(...rotated.map((values) => Math.max(...values) - Math.min(...values)));
  return { x: u * cos - v * sin, y: u * sin + v * cos, size: Math.max(JOINT_MARGIN * extent, 2), angle };
}

function measureOffset(first, second) {
  return Math.hypot(first.x - second.x, first.y - second.y) / Math.max(first.size, second.size);
}

/** Each candidate that differs in center or size from all before it, and whose crop is not all padding. */
function selectRois(candidates, { width, height }) {
  const rois = [];
  for (const roi of candidates.filter(({ size }) => size < MAX_ROI_TO_IMAGE_RATIO * Math.min(width, height))) {
    const isSimilar = (kept) => measureOffset(roi, kept) < 0.18 && roi.size > 0.55 * kept.size && roi.size < 1.8 * kept.size;
    if (!rois.some(isSimilar)) rois.push(roi);
  }
  return rois;
}

function isDuplicate(pose, other) {
  const distances = pose.joints.map(([x, y], joint) => Math.hypot(x - other.joints[joint][0], y - other.joints[joint][1]));
  return sum(distances) / 21 < DUPLICATE_DISTANCE * Math.max(pose.roi.size, other.roi.size);
}

function getBounds({ x, y, size, angle }) {
  const radius = (size / 2) * (Math.abs(Math.cos(angle)) + Math.abs(Math.sin(angle)));
  return [x - radius, y - radius, x + radius, y + radius];
}

function clipBox(bounds, width, height) {
  return bounds.map((edge, index) => clamp(index < 2 ? Math.floor(edge) : Math.ceil(edge), 0, index % 2 ? height : width));
}

function splitIntoTiles(width, height) {
  const [inputWidth, inputHeight] = computeWorkingSize(width, height);
  const tileSide = Math.max(1.3 * Math.sqrt(inputWidth * inputHeight), MIN_TILE_SIDE);
  const count = Math.min(roundHalfToEven(Math.sqrt(width * height) / tileSide), MAX_TILES_PER_AXIS);
  const [tileWidth, tileHeight] = [width, height].map((side) => Math.ceil(side / (count - (count - 1) * TILE_OVERLAP)));
  return Array.from({ length: count < 2 ? 0 : count * count }, (_, index) => {
    const left = Math.floor(((index % count) * (width - tileWidth)) / (count - 1));
    const top = Math.floor((Math.floor(index / count) * (height - tileHeight)) / (count - 1));
    return [left, top, left + tileWidth, top + tileHeight];
  });
}

function computeWorkingSize(width, height) {
  const scale = RESOLUTION / Math.sqrt(width * height);
  return [width, height].map((side) => clamp(roundHalfToEven((side * scale) / 16) * 16, 32, 4096));
}

// Resampling, as OpenCV does it. A canvas would give other pixels in each browser.

/** Copies a box that may extend past the right and bottom edges, without any alpha channel. */
function copyBox(image, [left, top, right, bottom]) {
  const source = image.data, stride = source.length / (image.width * image.height), channels = Math.min(stride, 3);
  const width = right - left, height = bottom - top, data = new Uint8Array(width * height * channels).fill(CROP_PADDING);
  for (let y = top; y < Math.min(bottom, image.height); y++) {
    let from = (y * image.width + left) * stride, to = (y - top) * width * channels;
    for (let x = Math.min(right, image.width) - left; x > 0; x--, from += stride) {
      for (let channel = 0; channel < channels; channel++) data[to++] = source[from + channel];
    }
  }
  return { data, width, height };
}

/** `cv2.resize`. Bytes use its 11-bit fixed point, since the networks amplify a difference of one level. */
function resizeBilinear(image, width, height) {
  const source = image.data, channels = source.length / (image.width * image.height);
  const isFloat = source instanceof Float32Array, one = isFloat ? 1 : 2048;
  const data = new (isFloat ? Float32Array : Uint8Array)(width * height * channels);
  const computeTaps = (length, sourceLength, stride) => {
    const first = new Int32Array(length), second = new Int32Array(length), weights = new Float32Array(length);
    for (let index = 0; index < length; index++) {
      const position = Math.fround((index + 0.5) * (sourceLength / length) - 0.5), floor = Math.floor(position);
      first[index] = Math.max(floor, 0) * stride;
      second[index] = Math.min(floor + 1, sourceLength - 1) * stride;
      weights[index] = isFloat ? position - floor : roundHalfToEven((position - floor) * one);
    }
    return [first, second, weights];
  };
  const [lefts, rights, weightsX] = computeTaps(width, image.width, channels);
  const [tops, bottoms, weightsY] = computeTaps(height, image.height, image.width * channels);
  for (let y = 0, to = 0; y < height; y++) {
    const top = tops[y], bottom = bottoms[y], weightY = weightsY[y];
    for (let x = 0; x < width; x++) {
      const weightX = weightsX[x];
      for (let channel = 0, left = lefts[x], right = rights[x]; channel < channels; channel++, left++, right++) {
        const upper = source[top + left] * (one - weightX) + source[top + right] * weightX;
        const lower = source[bottom + left] * (one - weightX) + source[bottom + right] * weightX;
        data[to++] = isFloat
          ? upper + weightY * (lower - upper)
          : ((((one - weightY) * (upper >> 4)) >> 16) + ((weightY * (lower >> 4)) >> 16) + 2) >> 2;
      }
    }
  }
  return { data, width, height };
}

/** An antialiased resize: bilinear steps that each reduce by a factor of two at most. */
function resizeImage(image, width, height) {
  const halve = (length, target) => Math.min(Math.max(Math.ceil(length / 2), target), length);
  while (image.width > 2 * width || image.height > 2 * height) {
    image = resizeBilinear(image, halve(image.width, width), halve(image.height, height));
  }
  return image.width === width && image.height === height ? image : resizeBilinear(image, width, height);
}

function cropRoi({ data: source, width, height }, roi) {
  const side = CROP_SIDE * clamp(roundHalfToEven(roi.size / CROP_SIDE), 1, MAX_SUPERSAMPLING), middle = (side - 1) / 2;
  const cos = (Math.cos(roi.angle) * roi.size) / side, sin = (Math.sin(roi.angle) * roi.size) / side;
  const getPixel = (x, y, channel) => (x < 0 || y < 0 || x >= width || y >= height ? CROP_PADDING : source[4 * (y * width + x) + channel]);
  const data = new Uint8Array(side * side * 3);
  for (let row = 0, to = 0; row < side; row++) {
    for (let column = 0; column < side; column++) {
      const exactX = roi.x - 0.5 + cos * (column - middle) - sin * (row - middle), x = Math.floor(exactX);
      const exactY = roi.y - 0.5 + sin * (column - middle) + cos * (row - middle), y = Math.floor(exactY);
      const weightX = exactX - x, weightY = exactY - y;
      for (let channel = 0; channel < 3; channel++) {
        const upper = (1 - weightX) * getPixel(x, y, channel) + weightX * getPixel(x + 1, y, channel);
        const lower = (1 - weightX) * getPixel(x, y + 1, channel) + weightX * getPixel(x + 1, y + 1, channel);
        data[to++] = upper + weightY * (lower - upper) + 0.5;
      }
    }
  }
  return resizeImage({ data, width: side, height: side }, CROP_SIDE, CROP_SIDE);
}

function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

function subtract(first, second) {
  return first.map((value, axis) => value - second[axis]);
}

/** Python's `round`. */
function roundHalfToEven(value) {
  return value % 2 === 0.5 ? Math.floor(value) : Math.round(value);
}
