"""Putting models on the Hugging Face Hub, with their cards."""
