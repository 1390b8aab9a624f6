"""tilec fits ONNX models into the scratchpads of PULP chips."""
