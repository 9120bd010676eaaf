"""Readers of directory layouts, split lists and downloads."""
