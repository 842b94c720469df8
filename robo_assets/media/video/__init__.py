"""Reading, resizing and writing video."""
