"""Grouping entries into boards and ranking them."""
