"""From an ONNX model to a graph of primitives: operators run on lazy tensors, whose drafts are fused and lowered."""
