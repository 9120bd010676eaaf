"""The colours of a person: skin, nails, hair, clothes and jewellery."""

from typing import NamedTuple

import numpy as np

from hand_bench.render import features, mesh, patterns
from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.body import get_body
from hand_bench.render.geometry import Triple, to_triple, vector
from hand_bench.render.patterns import sample_tile
from hand_bench.render.person import Person
from hand_bench.render.random import Random, from_hsv

SKIN_TONES = ("light", "medium", "dark")
_LIGHT_SKINS = (240, 204, 188), (230, 186, 164), (214, 165, 136), (190, 138, 106)
_SKINS = np.array([*_LIGHT_SKINS, (156, 108, 80), (116, 77, 57), (76, 51, 41)]) / 255
_NAIL_COLOUR = vector(0.95, 0.76, 0.74)
_HAIRS = {
    (0.07, 0.06, 0.06): 4,
    (0.2, 0.14, 0.1): 4,
    (0.38, 0.27, 0.18): 2.5,
    (0.72, 0.58, 0.38): 1.6,
    (0.55, 0.25, 0.12): 0.8,
    (0.62, 0.6, 0.58): 0.6,
}


class Appearance(NamedTuple):
    skin: Triple
    palm: Triple
    nails: Triple
    metal: Triple
    strap: Triple
    flush: float
    creases: float
    veins: float
    mottle: float
    gloss: float
    ring: float
    """The finger that wears one: 1 to 5 on the left, -1 to -5 on the right, or 0."""
    watch: Triple
    """The side (1, -1 or 0), and the strap's two edges as distances down the arm."""
    inset: Triple
    """The half width, bottom and top of a print or of an open jacket's gap."""
    repeats: float
    """Of the cloth's tiles, in a metre."""
    crumple: float


def sample_appearance(
    rng: Random, person: Person, backgrounds: Backgrounds | None
) -> tuple[Appearance, np.ndarray, str]:
    """Returns the appearance, the stack of textures and the name of the skin tone."""
    tone = rng.random() ** 1.3
    index, rest = divmod(tone * (len(_SKINS) - 1), 1)
    skin = _SKINS[int(index)] * (1 - rest) + _SKINS[int(index) + 1] * rest
    pink = rng.gauss(0.012, 0.035)
    skin = (skin * (1, 1 - 0.4 * pink + rng.gauss(0, 0.012), 1 + 1.2 * pink)).clip(0, 1)
    palm = skin + (vector(0.9, 0.68, 0.61) - skin) * rng.uniform(0.15, 0.55)
    painted = not person.masculine and rng.sample_bernoulli(0.3)
    nails = rng.sample_colour() if painted else palm + (_NAIL_COLOUR - palm) * rng.uniform(0.15, 0.7)
    is_dyed = rng.sample_bernoulli(0.06)
    hair = rng.sample_colour() if is_dyed else np.array(rng.sample_weighted(_HAIRS)) * rng.uniform(0.7, 1.25)
    hair = hair.clip(0, 1)

    def sample_cloth(colour: np.ndarray) -> np.ndarray:
        if backgrounds is not None and rng.sample_bernoulli(0.14):
            return backgrounds.view(rng, (patterns.SIDE, patterns.SIDE))
        return sample_tile(rng, rng.sample_weighted(patterns.CLOTH), colour, rng.uniform(0.4, 1))

    textures = np.empty((mesh.LAYER_COUNT, patterns.SIDE, patterns.SIDE, 4), np.uint8)
    colour = rng.sample_colour()
    denim = from_hsv(0.6, rng.uniform(0.1, 0.6), rng.uniform(0.1, 0.5))
    textures[mesh.TOP] = sample_cloth(colour)
    is_denim = rng.sample_bernoulli(0.5)
    textures[mesh.BOTTOM] = (
        sample_tile(rng, "plain", denim) if is_denim else sample_cloth(rng.sample_colour())
    )
    textures[mesh.SKIRT] = textures[mesh.BOTTOM if person.skirt == "skirt" else mesh.TOP]
    textures[mesh.SHOES] = (*(200 * rng.sample_colour()), 255)
    textures[mesh.HAIR] = sample_tile(rng, "hair", hair)
    textures[mesh.FACE] = features.draw_face(rng, skin, hair, person.masculine)
    textures[mesh.LINES] = features.draw_hand_lines(rng.randrange(32))
    textures[mesh.GRAIN] = patterns.make_grain(rng.randrange(32))
    inset = (0.0, 0.0, 0.0)
    if rng.sample_bernoulli(0.22):
        inset = (rng.uniform(0.06, 0.11), rng.uniform(0.17, 0.33), rng.uniform(0.39, 0.46))
        textures[mesh.INSET] = sample_tile(rng, rng.choice(("text", "text", "flowers", "blotches")), colour)
    elif rng.sample_bernoulli(0.3):
        inset = (rng.loguniform(0.004, 0.07), -1.0, 1.0)
        textures[mesh.INSET] = sample_cloth(rng.sample_colour())

    strap_end = get_body().arm_length - rng.uniform(0.002, 0.025)
    appearance = Appearance(
        skin=to_triple(skin),
        palm=to_triple(palm),
        nails=to_triple(nails),
        metal=rng.choice(((0.85, 0.7, 0.35), (0.75, 0.75, 0.77), (0.3, 0.28, 0.27))),
        strap=to_triple(rng.sample_colour() * rng.uniform(0.3, 1)),
        flush=rng.uniform(0.1, 1),
        creases=rng.uniform(0.15, 1),
        veins=rng.random() ** 2,
        mottle=rng.uniform(0.2, 1),
        gloss=rng.loguniform(0.015, 0.12),
        ring=float(rng.sample_sign() * rng.choice((2, 3, 4, 4, 4)) * rng.sample_bernoulli(0.3)),
        watch=(
            float(rng.sample_sign() * rng.sample_bernoulli(0.3)),
            strap_end - rng.uniform(0.005, 0.026),
            strap_end,
        ),
        inset=inset,
        repeats=rng.loguniform(2, 6),
        crumple=rng.uniform(0.15, 0.8),
    )
    return appearance, textures, SKIN_TONES[int(3 * tone)]
