"""Each fragment's material, which gives its unlit colour and its label."""

import math

import numpy as np

from hand_bench.render import mesh as m
from hand_bench.render.appearance import Appearance
from hand_bench.render.body import BACKGROUND, PERSON, get_body
from hand_bench.render.features import FACE_SPAN, FACE_TOP, HAND_SPAN, HAND_START
from hand_bench.render.geometry import Triple, kernel, linstep
from hand_bench.render.patterns import SIDE
from hand_bench.render.person import IN_BOTTOM, IN_HAIR, IN_SHOES, IN_TOP
from hand_bench.render.raster import Fragments

# Columns of the result after red, green and blue. The tilts bend the normal across and down the image.
GLOSS, FLESH, TILT_X, TILT_Y = range(3, 7)


def compute_materials(
    fragments: Fragments, coverage: np.ndarray, appearance: Appearance, textures: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The fragments' materials, and the mask."""
    body, mesh = get_body(), m.get_mesh()
    indices, weights = fragments.indices, fragments.weights
    materials = np.empty((len(indices), 7), np.float32)
    mask = np.zeros(fragments.inverse_depth.shape, np.uint8)
    texels = textures.view(np.uint32).ravel()
    attribute = np.empty(m.ATTRIBUTE_COUNT, np.float32)
    geometry = mesh.faces, mesh.layers, mesh.attributes
    _fill_materials(indices, weights, *geometry, coverage, appearance, texels, attribute, materials)
    _fill_labels(indices, weights, mesh.layers, body.face_labels, body.label_weights, materials, mask)
    return materials, mask


@kernel
def _sample_texture(
    texels: np.ndarray, layer: int | np.int64, u: float, v: float
) -> tuple[float, float, float, float]:
    """A repeating bilinear lookup, in [0, 1]. Two channels at a time share an integer."""
    start = int(layer) * SIDE
    x, y = int((u + 64) * SIDE * 256) - 128, int((v + 64) * SIDE * 256) - 128
    across, down = x & 255, y & 255
    left, right = (x >> 8) & (SIDE - 1), ((x >> 8) + 1) & (SIDE - 1)
    top, bottom = ((start + ((y >> 8) & (SIDE - 1))) * SIDE, (start + (((y >> 8) + 1) & (SIDE - 1))) * SIDE)
    even = odd = 0
    for index, weight in (
        (top + left, (256 - across) * (256 - down)),
        (top + right, across * (256 - down)),
        (bottom + left, (256 - across) * down),
        (bottom + right, across * down),
    ):
        texel = int(np.int64(texels[np.uint64(index)]))
        even += weight * (texel & 0xFF | (texel & 0xFF0000) << 16)
        odd += weight * (texel >> 8 & 0xFF | (texel & 0xFF000000) << 8)
    scale = 1 / (255 * 65536)
    return (even & 0xFFFFFFFF) * scale, (odd & 0xFFFFFFFF) * scale, (even >> 32) * scale, (odd >> 32) * scale


@kernel
def _mix(a: Triple, b: Triple, fraction: float) -> Triple:
    return a[0] + fraction * (b[0] - a[0]), a[1] + fraction * (b[1] - a[1]), a[2] + fraction * (b[2] - a[2])


@kernel
def _tint(a: Triple, by: Triple, fraction: float) -> Triple:
    return _mix(a, (a[0] * by[0], a[1] * by[1], a[2] * by[2]), fraction)


@kernel
def _fill_materials(
    indices: np.ndarray,
    weights: np.ndarray,
    faces: np.ndarray,
    layers: np.ndarray,
    attributes: np.ndarray,
    coverage: np.ndarray,
    appearance: Appearance,
    texels: np.ndarray,
    attribute: np.ndarray,
    materials: np.ndarray,
) -> None:
    for i in range(len(indices)):
        face = indices[i, 2]
        a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
        w_a, w_b, w_c = weights[i, 0], weights[i, 1], weights[i, 2]
        for k in range(m.ATTRIBUTE_COUNT):
            attribute[k] = w_a * attributes[a, k] + w_b * attributes[b, k] + w_c * attributes[c, k]
        x, y, z = attribute[m.AT_X], attribute[m.AT_Y], attribute[m.AT_Z]
        u, v = 1.0 * attribute[m.U], 1.0 * attribute[m.V]

        layer, hem = int(layers[face]), 1.0
        if layer == m.BODY:
            hem = -1.0
            for k, covering in (
                (IN_TOP, m.TOP),
                (IN_SHOES, m.SHOES),
                (IN_BOTTOM, m.BOTTOM),
                (IN_HAIR, m.HAIR),
            ):
                hem = max(hem, w_a * coverage[a, k] + w_b * coverage[b, k] + w_c * coverage[c, k])
                if hem > 0:
                    layer = covering
                    break

        gloss, flesh, tilt_x, tilt_y = 0.01, 0.0, 0.0, 0.0
        if layer != m.BODY:
            repeats, crumple = appearance.repeats, appearance.crumple
            if layer == m.HAIR:
                repeats, crumple, gloss = 3.0, 0.5, 0.05
            elif layer >= m.PROP:
                repeats, crumple, gloss = 2.0, 0.03, 0.12
            elif (
                layer == m.TOP
                and y < -0.03
                and abs(x) < appearance.inset[0]
                and appearance.inset[1] < z < appearance.inset[2]
            ):
                layer, repeats = m.INSET, 4.5
            colour = _sample_texture(texels, layer, u * repeats + 0.5, v * repeats)[:3]
            across, down, patch, _ = _sample_texture(texels, np.int64(m.GRAIN), 1.7 * u + 0.5 * v, 1.7 * v)
            tilt_x, tilt_y = 2 * crumple * (across - 0.5), 1.4 * crumple * (down - 0.5)
            darkness = crumple * (1.2 - patch - across) + 0.4 * linstep(hem, 0.012, 0.006)
            colour = _tint(colour, (0.6, 0.6, 0.6), darkness)
        else:
            gloss, flesh, palmar, head = appearance.gloss, 1.0, attribute[m.PALMAR], attribute[m.HEAD]
            hand_x, hand_y, arm_distance = attribute[m.HAND_X], attribute[m.HAND_Y], attribute[m.ARM_DISTANCE]
            u, v = (hand_x, hand_y) if arm_distance > 0.05 else (x, z)
            across, down, patch, speck = _sample_texture(texels, np.int64(m.GRAIN), 7.0 * u, 7.0 * v)
            tilt_x, tilt_y = 0.2 * appearance.mottle * (down - 0.5), 0.2 * appearance.mottle * (across - 0.5)
            inner = linstep(palmar, -0.15, 0.45)
            colour = _mix(appearance.skin, appearance.palm, inner * linstep(hand_y, -0.01, 0.03))
            redness = appearance.flush * attribute[m.FLUSH] + 1.3 * appearance.mottle * (patch - 0.5)
            colour = _tint(colour, (0.97, 0.82, 0.83), redness)
            colour = _tint(colour, (0.86, 0.84, 0.82), appearance.mottle * (speck - 0.5))
            if head > 0.2 and y < -0.05 and z < FACE_TOP:
                red, green, blue, opacity = _sample_texture(
                    texels, np.int64(m.FACE), x / FACE_SPAN + 0.5, (FACE_TOP - z) / FACE_SPAN
                )
                over = _tint(colour, (0.0, 0.0, 0.0), opacity)
                blended = over[0] + red, over[1] + green, over[2] + blue
                colour = _mix(colour, blended, linstep(y, -0.05, -0.07))
            elif arm_distance > 0.3:
                digit, along, crease = attribute[m.DIGIT], attribute[m.ALONG], 0.0
                if HAND_START < hand_y < HAND_START + HAND_SPAN and digit < 1:
                    line, vein, tendon, _ = _sample_texture(
                        texels, np.int64(m.LINES), hand_x / HAND_SPAN + 0.5, (hand_y - HAND_START) / HAND_SPAN
                    )
                    crease = line * inner * (1 - digit)
                    back = appearance.veins * linstep(-palmar, 0.1, 0.6) * (1 - digit)
                    colour = _tint(colour, (0.84, 0.9, 0.95), back * vein)
                    tilt_x += 0.45 * back * (tendon - 0.5)
                if digit > 0.2:
                    distance = abs(along - math.floor(along + 0.5)) + 0.08 * (patch - 0.5)
                    depth = 0.6 * linstep(distance, 0.085, 0.02) + 0.25 * linstep(distance, 0.25, 0.0)
                    crease += inner * linstep(digit, 0.2, 0.6) * depth
                    wrinkle = abs((along * 7 + patch) % 1 - 0.5) * 2
                    knuckle = 0.7 * linstep(-palmar, 0.2, 0.7) * linstep(distance, 0.3, 0.05)
                    crease += knuckle * linstep(along, 1.4, 1.6) * wrinkle
                colour = _tint(colour, (0.74, 0.58, 0.56), appearance.creases * crease)
                nail = linstep(attribute[m.NAIL], 0.45, 0.7)
                cuticle = linstep(attribute[m.NAIL], 0.15, 0.45) * appearance.creases
                colour = _tint(colour, (0.85, 0.72, 0.72), cuticle)
                colour, gloss = _mix(colour, appearance.nails, nail), gloss + 0.12 * nail
                if digit > 0.5 and 1.2 < along < 1.55 and abs(attribute[m.FINGER] - appearance.ring) < 0.1:
                    colour, gloss = appearance.metal, 0.7
                elif x * appearance.watch[0] > 0 and appearance.watch[1] < arm_distance < appearance.watch[2]:
                    colour, gloss, flesh = appearance.strap, 0.15, 0.0
            colour = _tint(colour, (0.68, 0.62, 0.6), linstep(hem, -0.01, 0.0))
        materials[i, 0], materials[i, 1], materials[i, 2] = colour
        materials[i, GLOSS], materials[i, FLESH] = gloss, flesh
        materials[i, TILT_X], materials[i, TILT_Y] = tilt_x, tilt_y


@kernel
def _fill_labels(
    indices: np.ndarray,
    weights: np.ndarray,
    layers: np.ndarray,
    labels: np.ndarray,
    scores: np.ndarray,
    materials: np.ndarray,
    mask: np.ndarray,
) -> None:
    """Skin takes the part with the most skinning weight. Cloth and watches are `person`; props are not."""
    for i in range(len(indices)):
        if indices[i, 3]:
            face, best = indices[i, 2], -1.0
            label = BACKGROUND if m.PROP <= layers[face] < m.LAYER_COUNT else PERSON
            for j in range(3 if materials[i, FLESH] else 0):
                score = 0.0
                for k in range(3):
                    score += weights[i, k] * scores[face, j, k]
                if score > best:
                    best, label = score, labels[face, j]
            mask[indices[i, 0], indices[i, 1]] = label
