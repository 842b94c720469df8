"""LeRobot 2.1 stores statistics by episode, and its reader pools them. This does the same, for `diff`."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

FILE = "meta/episodes_stats.jsonl"


def pooled_statistics(folder: Path) -> dict[str, Any]:
    """By file. Empty for a folder that has no such file."""
    if not (folder / FILE).is_file():
        return {}
    found = defaultdict[str, dict[str, Any]](lambda: {"min": np.inf, "max": -np.inf, "count": 0, "sum": 0, "square": 0})
    with open(folder / FILE, "rb") as lines:
        for key, own in (each for line in lines for each in msgspec.json.decode(line)["stats"].items()):
            at, (count,), mean = found[key], own["count"], np.array(own["mean"], float)
            at["min"], at["max"] = np.minimum(at["min"], own["min"]), np.maximum(at["max"], own["max"])
            at["count"] += count
            at["sum"] += count * mean
            at["square"] += count * (np.square(own["std"]) + mean**2)
    for at in found.values():
        at["mean"] = at.pop("sum") / at["count"]
        at["std"] = np.sqrt(np.maximum(0, at.pop("square") / at["count"] - at["mean"] ** 2))
    return {
        FILE: {key: {label: np.asarray(value).tolist() for label, value in at.items()} for key, at in found.items()}
    }
