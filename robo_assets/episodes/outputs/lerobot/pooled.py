"""LeRobot 2.1 stores statistics by episode, and its reader pools them. This does the same, for `diff`."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

FILE = "meta/episodes_stats.jsonl"


def pooled_statistics(folder: Path) -> dict[str, Any]:
    """By file. Empty for a folder that has no such file."""
    if not (folder / FILE).is_file():
        return {}
    pools = defaultdict[str, _Pool](_Pool)
    with open(folder / FILE, "rb") as lines:
        for line in lines:
            for key, statistics in msgspec.json.decode(line)["stats"].items():
                pools[key].add(statistics)
    return {FILE: {key: pool.statistics() for key, pool in pools.items()}}


@dataclass
class _Pool:
    lowest: Any = np.inf
    highest: Any = -np.inf
    count: int = 0
    total: Any = 0
    total_of_squares: Any = 0

    def add(self, statistics: dict[str, Any]) -> None:
        count, mean = statistics["count"][0], np.array(statistics["mean"], float)
        self.lowest = np.minimum(self.lowest, statistics["min"])
        self.highest = np.maximum(self.highest, statistics["max"])
        self.count += count
        self.total += count * mean
        self.total_of_squares += count * (np.square(statistics["std"]) + mean**2)

    def statistics(self) -> dict[str, Any]:
        mean = self.total / self.count
        std = np.sqrt(np.maximum(0, self.total_of_squares / self.count - mean**2))
        found = {"min": self.lowest, "max": self.highest, "count": self.count, "mean": mean, "std": std}
        return {label: np.asarray(value).tolist() for label, value in found.items()}
