"""Datasets: where their files are, and how they become `datasets` objects."""
