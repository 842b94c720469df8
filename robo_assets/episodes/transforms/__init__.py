"""Edits of an episode's numbers: another rate, the built-in transforms, and users' own functions."""
