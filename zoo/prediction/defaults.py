"""The models that `predict` and `annotate` use unless they are given one."""

IMAGE_MODEL = "dinov2-s"
VIDEO_MODEL = "fingerseg"
SCHEMA = "finger"
"""The default models give ids of this schema, even if their weights predict a finer one."""
