"""An `.onnx` file is read by running its nodes as torch functions, which the tracer turns into operations."""
