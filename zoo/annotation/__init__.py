"""Draft labels for LabelMe, from images and sampled video frames."""
