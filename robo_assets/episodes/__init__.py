"""Episodes from any source, through one record, to any trainer's format."""
