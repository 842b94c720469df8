"""What measuring gives: numbers, and the stretches of rows that they come from."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

_MOST_SPANS = 6
_DECIMALS = 4


@dataclass
class MeasureFindings:
    values: dict[str, float] = field(default_factory=dict)
    """A measure that does not apply is absent."""
    spans: list[tuple[str, str, int, int]] = field(default_factory=list)
    """A label, the camera or dimension, the first row, and the row after the last."""

    def mark(self, label: str, where: str, stretches: np.ndarray) -> None:
        """Only the longest few, since they are kept in the ledger."""
        longest = sorted(stretches.tolist(), key=lambda each: each[0] - each[1])[:_MOST_SPANS]
        self.spans += [(label, where, start, stop) for start, stop in sorted(longest)]

    def as_facts(self) -> dict[str, Any]:
        values = {name: round(float(value), _DECIMALS) for name, value in self.values.items()}
        return {"measures": values, "spans": self.spans}


def runs(flags: np.ndarray) -> np.ndarray:
    """[runs, 2]: where each run of true flags starts, and the place after its end."""
    padded = np.concatenate([[False], flags, [False]])
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)
