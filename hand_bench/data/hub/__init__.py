"""Loading and pushing datasets on the Hugging Face Hub."""
