"""Entries: making, checking, storing and reproducing them."""
