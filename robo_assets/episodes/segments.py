"""Stretches of an episode that its metadata marks with `start_frame` and `end_frame`, as AgiBot World's does."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import Any

import numpy as np

_ENDS = ("start_frame", "end_frame")


def recounted(value: Any, rows: Sequence[int] | np.ndarray) -> Any:
    """Metadata for an episode that keeps only these rows. A listed stretch that has none of them is left out."""
    if isinstance(value, list):
        items = (recounted(item, rows) for item in value)
        return [item for item in items if not _is_stretch(item) or item["start_frame"] < item["end_frame"]]
    if not isinstance(value, dict):
        return value
    own = {key: bisect_left(rows, value[key]) for key in _ENDS} if _is_stretch(value) else {}
    return {key: recounted(inner, rows) for key, inner in value.items()} | own


def _is_stretch(value: Any) -> bool:
    return isinstance(value, dict) and all(type(value.get(key)) is int for key in _ENDS)
