"""Batch sources (stored frames, rendered frames, a pool on the device), targets and augmentation."""
