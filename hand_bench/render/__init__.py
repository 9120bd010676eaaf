"""A renderer of posed people with exact `parts` labels. Each frame is a pure function of its arguments."""

from hand_bench.render.backgrounds import Backgrounds
from hand_bench.render.scene import render_crop, render_scene, render_upright_crop
from hand_bench.render.scene_renderer import Frame

__all__ = ["Backgrounds", "Frame", "render_crop", "render_scene", "render_upright_crop"]
