"""A module or a package per input format. None knows an output."""
