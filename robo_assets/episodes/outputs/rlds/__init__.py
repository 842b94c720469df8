"""RLDS as TensorFlow Datasets stores it, for Octo and OpenVLA."""
