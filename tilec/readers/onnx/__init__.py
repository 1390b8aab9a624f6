"""Reads ONNX files, builds the demos, and asks onnxruntime."""
