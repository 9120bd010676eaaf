"""The background: a procedural room, a procedural landscape or a real image."""

import math

import cv2
import numpy as np

from hand_bench.render import patterns
from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.random import Random, from_hsv


def draw_scenery(
    rng: Random,
    size: tuple[int, int],
    backgrounds: Backgrounds | None,
    image_probability: float,
    *,
    indoors: bool,
    zoom: float,
) -> np.ndarray:
    """RGBA at (height, width). `zoom` enlarges the furniture."""
    roll = rng.gauss(0, 5 if indoors else 12)
    if backgrounds is not None and rng.sample_bernoulli(image_probability):
        canvas = _Canvas(rng, backgrounds.view(rng, size, roll), backgrounds, zoom)
        if rng.sample_bernoulli(0.25):
            canvas.draw_furniture(rng.randint(1, 3))
        return canvas.pixels
    canvas = _Canvas(rng, np.empty((*size, 4), np.uint8), backgrounds, zoom)
    if rng.sample_bernoulli(0.93 if indoors else 0.5):
        canvas.draw_room()
    else:
        canvas.draw_landscape()
    height, width = size
    corners = np.array([[0, 0], [width, 0], [width, height], [0, height]], np.float32)
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), roll, 0.9)
    moved = corners @ matrix[:, :2].T + matrix[:, 2] + rng.arrays.normal(0, 0.035, (4, 2)) * (width, height)
    warp = cv2.getPerspectiveTransform(moved.astype(np.float32), corners)
    return cv2.warpPerspective(canvas.pixels, warp, (width, height), borderMode=cv2.BORDER_REPLICATE)


def draw_plain_backdrop(rng: Random, size: tuple[int, int]) -> np.ndarray:
    """RGBA of one colour, as behind a product shot or under a lens cap."""
    colour = rng.choice((np.zeros(3), np.ones(3), np.full(3, rng.random()), rng.sample_colour()))
    return np.full((*size, 4), _to_rgba(colour), np.uint8)


def shade_scenery(
    rng: Random, pixels: np.ndarray, silhouette: np.ndarray, to_key: tuple[float, ...]
) -> np.ndarray:
    """Uneven light on the scenery, and often the person's shadow."""
    coarse = (48, 48)
    light = np.exp(rng.arrays.normal(rng.gauss(-0.1, 0.16), rng.uniform(0.04, 0.22), (3, 3)))
    field = cv2.resize(light.astype(np.float32), coarse, interpolation=cv2.INTER_CUBIC)
    if rng.sample_bernoulli(0.35):
        throw = -48 * rng.uniform(0.05, 0.3)
        shift = np.array([[1, 0, throw * to_key[0]], [0, 1, throw * to_key[1]]])
        shadow = cv2.warpAffine(cv2.resize(silhouette.astype(np.float32), coarse), shift, coarse)
        field *= 1 - rng.uniform(0.15, 0.5) * cv2.GaussianBlur(shadow, (0, 0), rng.loguniform(0.5, 2.5))
    gains = cv2.resize(cv2.convertScaleAbs(field, alpha=128), pixels.shape[1::-1])
    return cv2.multiply(pixels, cv2.cvtColor(gains, cv2.COLOR_GRAY2RGBA), scale=1 / 128)


def _to_rgba(colour: np.ndarray) -> list[float]:
    return [*(255 * colour).tolist(), 255]


class _Canvas:
    """Lengths are in units of the image's mean side, so that the drawing is the same at any resolution."""

    def __init__(self, rng: Random, pixels: np.ndarray, backgrounds: Backgrounds | None, zoom: float) -> None:
        self.rng, self.pixels, self.backgrounds, self.zoom = rng, pixels, backgrounds, zoom
        self.side = math.sqrt(pixels.shape[0] * pixels.shape[1])
        self.height, self.width = pixels.shape[0] / self.side, pixels.shape[1] / self.side

    def draw_room(self) -> None:
        rng = self.rng
        hue = rng.gauss(0.1, 0.06) if rng.sample_bernoulli(0.65) else rng.random()
        pale = from_hsv(hue, 0.4 * rng.random() ** 1.5, rng.uniform(0.55, 0.95))
        wall = pale if rng.sample_bernoulli(0.7) else rng.sample_colour()
        tile = patterns.sample_tile(rng, rng.sample_weighted(patterns.WALLS), wall, rng.loguniform(0.12, 0.7))
        self.fill_tiled(0, 0, self.width, self.height, tile)
        if rng.sample_bernoulli(0.4):  # a corner
            x = rng.uniform(0, self.width)
            part = self.get_region(*rng.choice(((0, 0, x, self.height), (x, 0, self.width, self.height))))
            if part.size:
                part[:] = cv2.convertScaleAbs(part, alpha=rng.uniform(0.65, 0.92))
        if rng.sample_bernoulli(0.3):  # the ceiling
            edge = rng.uniform(0.05, 0.4)
            self.draw_box(0, 0, self.width, edge, pale * rng.uniform(0.7, 1))
            self.draw_box(0, edge, self.width, 0.02 * self.zoom, rng.sample_colour())
        if rng.sample_bernoulli(0.88):
            self.draw_furniture(rng.randint(1, round(11 / self.zoom)))

    def draw_landscape(self) -> None:
        rng = self.rng
        sky = from_hsv(rng.gauss(0.59, 0.03), rng.uniform(0, 0.6), rng.uniform(0.6, 1))
        self.fill_tiled(0, 0, self.width, self.height, patterns.sample_tile(rng, "plain", sky), 2)
        horizon = rng.uniform(-0.3, 0.5)
        for _ in range(rng.randint(2, 4)):
            ridge = horizon + rng.arrays.normal(0, rng.loguniform(0.004, 0.03), 48).cumsum()
            ridge = np.interp(np.linspace(0, 47, self.pixels.shape[1]), np.arange(48), ridge)
            behind = self.pixels.copy()
            ground = from_hsv(rng.uniform(0.05, 0.35), rng.uniform(0.05, 0.7), rng.uniform(0.2, 0.7))
            kind = rng.sample_weighted({"rough": 5, "blotches": 2, "flowers": 1, "tiles": 1, "blocks": 0.5})
            self.fill_tiled(0, 0, self.width, self.height, patterns.sample_tile(rng, kind, ground, 0.45))
            above = np.arange(len(behind))[:, None] < ridge * self.side
            cv2.copyTo(behind, above.view(np.uint8), self.pixels)
            horizon += rng.uniform(0.1, 0.35)
        self.draw_furniture(rng.randint(0, 2))

    def draw_furniture(self, count: int) -> None:
        rng = self.rng
        painters = self.draw_panel, self.draw_shelves, self.draw_window, self.draw_heap, self.draw_rods
        pieces = dict(zip(painters, (5, 1.6, 1, 2, 1.3), strict=True))
        for _ in range(count):
            width, height = (self.zoom * rng.loguniform(0.1, max_size) for max_size in (0.55, 1.0))
            x, y = rng.uniform(0, self.width) - width / 2, rng.uniform(0, self.height) - height / 2
            rng.sample_weighted(pieces)(x, y, width, height)

    def draw_panel(self, x: float, y: float, width: float, height: float) -> None:
        """A door, cupboard, painting or curtain."""
        rng, border = self.rng, self.zoom * self.rng.uniform(0.004, 0.025)
        kind = rng.sample_weighted(patterns.OBJECTS)
        colour = rng.sample_brown() if kind == "wood" else rng.sample_colour()
        shadow = self.get_region(x + border, y + border, width + border, height + border)
        if shadow.size:
            shadow[:] = cv2.convertScaleAbs(shadow, alpha=0.72)
        if rng.sample_bernoulli(0.55):
            self.draw_box(
                x - border, y - border, width + 2 * border, height + 2 * border, rng.sample_colour()
            )
        if self.backgrounds is not None and rng.sample_bernoulli(0.3):
            tile = self.backgrounds.view(rng, (patterns.SIDE, patterns.SIDE))
            self.fill_tiled(x, y, width, height, tile, max(width, height))
            return
        self.fill_tiled(x, y, width, height, patterns.sample_tile(rng, kind, colour, rng.uniform(0.3, 1)))
        if kind in ("plain", "wood") and rng.sample_bernoulli(0.6):
            self.draw_bars(x, y, width, height, border / 3, colour * 0.5)
            self.draw_box(x + 0.4 * width, y + 0.5 * height, border, 4 * border, rng.sample_colour())

    def draw_window(self, x: float, y: float, width: float, height: float) -> None:
        glare = from_hsv(self.rng.uniform(0.3, 0.65), self.rng.uniform(0, 0.2), 1)
        tile = patterns.sample_tile(self.rng, self.rng.choice(("plain", "rough")), glare)
        self.fill_tiled(x, y, width, height, tile)
        self.draw_bars(x, y, width, height, 0.018 * self.zoom, np.full(3, self.rng.uniform(0.3, 0.9)))

    def draw_shelves(self, x: float, y: float, width: float, height: float) -> None:
        rng = self.rng
        wood = rng.sample_brown() if rng.sample_bernoulli(0.6) else rng.sample_colour()
        rows = rng.randint(1, 4)
        self.draw_box(x, y, width, height, wood * 0.45)
        colours = [rng.sample_colour() for _ in range(4)]
        for row in range(1, rows + 1):
            floor, count = y + row * height / rows, rng.randint(3, 9)
            for index in range(count):
                tall, wide = rng.uniform(0.2, 0.85) * height / rows, rng.uniform(0.4, 1) * width / count
                colour = rng.choice(colours) * rng.uniform(0.5, 1)
                self.draw_box(x + index * width / count, floor - tall, wide, tall, colour)
            self.draw_box(x, floor, width, 0.012 * self.zoom, wood)

    def draw_heap(self, x: float, y: float, width: float, height: float) -> None:
        """Cushions, leaves, toys: rounded objects, some of them shaped and coloured like fingers."""
        rng = self.rng
        colours, slim = [rng.sample_colour() for _ in range(rng.randint(1, 4))], rng.uniform(0.15, 0.9)
        size = self.side * self.zoom * rng.loguniform(0.04, 0.2)
        for _ in range(rng.randint(3, 14)):
            centre = (self.side * (x + width * rng.random()), self.side * (y + 0.6 * height * rng.random()))
            long, angle = size * rng.uniform(0.4, 1.3), rng.uniform(0, 180)
            colour = rng.choice(colours) * rng.uniform(0.6, 1)
            for fraction, shade in ((1, 0.72), (0.75, 1)):
                shape = (centre, (long * fraction, long * slim * fraction), angle)
                cv2.ellipse(self.pixels, shape, _to_rgba(colour * shade), -1, cv2.LINE_AA)

    def draw_rods(self, x: float, y: float, width: float, height: float) -> None:
        """Cables, branches, chair backs and radiators."""
        rng = self.rng
        path = (x, y) + rng.arrays.random((rng.randint(2, 4), 2)) * (width, height)
        thickness, rgba = self.zoom * rng.loguniform(0.004, 0.03), _to_rgba(rng.sample_colour())
        gap = thickness * rng.uniform(1.5, 4) * np.array(rng.choice(((1, 0), (0, 1))))
        lines = [
            (16 * self.side * (path + i * gap)).astype(np.int32) for i in range(rng.choice((1, 1, 3, 6)))
        ]
        cv2.polylines(self.pixels, lines, False, rgba, max(1, round(thickness * self.side)), cv2.LINE_AA, 4)

    def draw_bars(
        self, x: float, y: float, width: float, height: float, thickness: float, colour: np.ndarray
    ) -> None:
        columns, rows = self.rng.randint(1, 3), self.rng.randint(1, 3)
        for column in range(columns + 1):
            self.draw_box(x + column * width / columns, y, thickness, height, colour)
        for row in range(rows + 1):
            self.draw_box(x, y + row * height / rows, width + thickness, thickness, colour)

    def get_region(self, x: float, y: float, width: float, height: float) -> np.ndarray:
        left, top, right, bottom = (max(0, round(self.side * edge)) for edge in (x, y, x + width, y + height))
        return self.pixels[top:bottom, left:right]

    def draw_box(self, x: float, y: float, width: float, height: float, colour: np.ndarray) -> None:
        corner = round(self.side * x), round(self.side * y)
        extent = math.ceil(self.side * width), math.ceil(self.side * height)
        cv2.rectangle(self.pixels, (*corner, *extent), _to_rgba(colour), -1)

    def fill_tiled(
        self, x: float, y: float, width: float, height: float, tile: np.ndarray, repeat: float = 0
    ) -> None:
        """Cover a rectangle with a tile that repeats every `repeat`."""
        side = max(2, round(self.side * (repeat or self.zoom * self.rng.loguniform(0.22, 0.8))))
        part = self.get_region(x, y, width, height)
        if part.size:
            rows, columns = part.shape[:2]
            tile = cv2.resize(tile, (side, side))[:rows, :columns]
            part[:] = cv2.copyMakeBorder(
                tile, 0, rows - len(tile), 0, columns - tile.shape[1], cv2.BORDER_WRAP
            )
