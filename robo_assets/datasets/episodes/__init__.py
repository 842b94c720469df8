"""Episodes from any source, for any trainer."""
