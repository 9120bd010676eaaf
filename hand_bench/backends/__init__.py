"""Adapters that run networks with torch or ONNX Runtime."""

import os

# ONNX Runtime reports usage to its makers unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
