"""Converts a .tflite or .onnx model to C that calls nnk. See docs/models.md."""
