"""PyTorch -> FP32 ONNX."""
