"""ONNX files: `writer.export` writes one, and `model.load_exported_model` runs it without torch."""
