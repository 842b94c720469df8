"""NumPy's 1st and 99th percentiles of more rows than fit in memory."""

from collections.abc import Iterable

import numpy as np


def outer_percentiles(blocks: Iterable[np.ndarray], rows: int) -> tuple[list[float], list[float]]:
    """Per column, over blocks of `rows` rows in all. Exact, though only each column's two tails are kept."""
    keep = (rows - 1) // 100 + 3
    tails = None
    for block in blocks:
        tails = block.T.astype(np.float64) if tails is None else np.hstack([tails, block.T])
        if tails.shape[1] > 3 * keep:
            tails.partition([keep, -keep], axis=1)
            tails = np.hstack([tails[:, :keep], tails[:, -keep:]])
    if tails is None:
        raise ValueError("no rows")
    tails.sort(axis=1)
    return _quantile(tails, (rows - 1) * 0.01, 0), _quantile(tails, (rows - 1) * 0.99, rows - tails.shape[1])


def _quantile(tails: np.ndarray, rank: float, dropped_below: int) -> list[float]:
    below = int(rank) - dropped_below
    values: list[float] = np.quantile(tails[:, below : below + 2], rank % 1, axis=1).tolist()
    return values
