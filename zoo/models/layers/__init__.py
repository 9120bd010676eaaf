"""Layers and backbones that several architectures share."""
