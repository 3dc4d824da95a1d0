"""From an encoder in JAX to the same function as an ONNX program."""
