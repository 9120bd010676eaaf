"""Datasets in users' own directories."""
