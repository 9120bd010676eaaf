"""What models and datasets share on the Hugging Face Hub: addresses, checked downloads, uploads and cards."""
