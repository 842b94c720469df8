"""RLDS, read by offset without TensorFlow."""
