"""The `splits` of `meta/info.json`, such as {"train": "0:80", "val": "80:100"}."""

import re
import sys
from collections.abc import Container
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import UsageError
from robo_assets.episodes.split_names import plain_split

_RANGE = re.compile(r"\s*(\d{0,16})\s*:\s*(\d{0,16})\s*")


def declared_splits(splits: Any, root: Path) -> dict[str, Container[int]]:
    """The episodes of each split but train. LeRobot always makes that one cover everything, so it says nothing."""
    found: dict[str, Container[int]] = {}
    for name, episodes in splits.items() if isinstance(splits, dict) else ():
        if not episodes or plain_split(name) == "train":
            continue
        ends = _RANGE.fullmatch(episodes) if isinstance(episodes, str) else None
        if ends:
            found[name] = range(int(ends[1] or 0), int(ends[2] or sys.maxsize))
        elif isinstance(episodes, list) and all(isinstance(number, int) for number in episodes):
            found[name] = frozenset(episodes)
        else:
            problem = f"the split {name!r} is {str(episodes)[:40]!r}"
            raise UsageError(f'{root / "meta" / "info.json"}: {problem}; wanted episodes such as "80:100"')
    return found
