"""The review page: find an episode, watch it, and mark it. It reads ledgers and raw data, and writes only marks."""
