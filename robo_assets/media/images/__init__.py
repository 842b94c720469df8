"""Decoding, hashing and drawing still images."""
