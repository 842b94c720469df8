"""Splits that were made elsewhere and name rows by position."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from robo_assets.datasets.shards.catalog import IndexedShard
from robo_assets.datasets.shards.settings import MAX_LIST_MIB
from robo_assets.engine.errors import BadInput, counted
from robo_assets.engine.files import read_text
from robo_assets.engine.split_rule import SPLITS

V = TypeVar("V")
UNLISTED = -1


class ListedRows:
    """Which split each row of each shard was listed for."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self.unknown_files: set[str] = set()
        """Shards that the lists name and the dataset lacks."""
        self._splits: dict[str, NDArray[np.int8]] = {}

    def __contains__(self, shard: IndexedShard) -> bool:
        return shard.id in self._splits

    def add(self, shard: IndexedShard, rows: Sequence[int], split: str, where: str) -> None:
        if shard not in self:
            self._splits[shard.id] = np.full(shard.rows, UNLISTED, np.int8)
        splits = self._splits[shard.id]
        for row in rows:
            if not 0 <= row < shard.rows:
                raise BadInput(f"{where} lists row {row} of {shard.path}, which has rows 0 to {shard.rows - 1}")
            if splits[row] != UNLISTED:
                raise BadInput(
                    f"{where} lists row {row} of {shard.path} for {SPLITS[splits[row]]} and again for {split}"
                )
            splits[row] = SPLITS.index(split)

    def of(self, shard: IndexedShard, rows: NDArray[np.int32]) -> NDArray[np.int8]:
        """For each of `rows`, a position in `SPLITS` or `UNLISTED`."""
        return self._splits[shard.id][rows] if shard in self else np.full(len(rows), UNLISTED, np.int8)

    def require_a_match(self, shards: Sequence[IndexedShard]) -> None:
        if shards and not self._splits:
            named = f"shards such as {min(self.unknown_files)!r}" if self.unknown_files else "no shard"
            raise BadInput(f"{self.source} names {named}; wanted some of this dataset's, such as {shards[0].path!r}")

    def complaint(self) -> str | None:
        if not self.unknown_files:
            return None
        count, first = counted(len(self.unknown_files), "shards"), min(self.unknown_files)
        return f"{self.source} names {count} that the dataset lacks, such as {first!r}"


def read_json(path: Path, shape: type[V], wanted: str) -> V:
    try:
        text = read_text(path, MAX_LIST_MIB)
        return msgspec.json.decode(text, type=shape)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path}{_line_of_mistake(text)}: {error}; wanted {wanted}") from None


def _line_of_mistake(text: str) -> str:
    """msgspec gives none."""
    try:
        json.loads(text)
    except (ValueError, RecursionError) as error:
        return f", line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
    return ""
