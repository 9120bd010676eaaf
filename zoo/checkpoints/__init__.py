"""Stored weights: their folder, their history, and loading them from the Hugging Face Hub."""
