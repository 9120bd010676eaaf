"""Samples, augmentation and losses for `fasthand` and the joint head."""
