"""Looking after what is built: `verify`, `trace` and `prune`."""
