"""Looking after what is built: `verify`, `trace`, `prune` and snapshots."""
