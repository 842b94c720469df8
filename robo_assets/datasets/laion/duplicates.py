"""Finds the repeats in a sequence of 64-bit hashes that is too long for memory, by way of buckets on disk."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

BUCKET_ROWS = 2_000_000
"""About how many hashes are in memory at once."""

_Numbers = NDArray[np.uint64]
# Perceptual hashes are far from uniform, so they are stirred before a bucket is chosen.
_STIR = np.uint64(0x9E3779B97F4A7C15)


class _Buckets:
    """Rows of numbers, each appended to its bucket's file. A bucket keeps the order in which its rows came."""

    def __init__(self, folder: Path, width: int) -> None:
        folder.mkdir()
        self._folder, self._width = folder, width
        self._waiting: list[tuple[_Numbers, _Numbers]] = []
        self._waiting_rows = 0

    def add(self, buckets: _Numbers, rows: _Numbers) -> None:
        self._waiting.append((buckets, rows))
        self._waiting_rows += len(rows)
        if self._waiting_rows >= BUCKET_ROWS:
            self._flush()

    def read(self, bucket: int) -> _Numbers:
        self._flush()
        path = self._folder / str(bucket)
        return np.frombuffer(path.read_bytes() if path.exists() else b"", np.uint64).reshape(-1, self._width)

    def _flush(self) -> None:
        if self._waiting_rows:
            buckets, rows = (np.concatenate(pieces) for pieces in zip(*self._waiting, strict=True))
            order = np.argsort(buckets, kind="stable")
            names, starts = np.unique(buckets[order], return_index=True)
            for name, piece in zip(names, np.split(rows[order], starts[1:]), strict=True):
                with open(self._folder / str(name), "ab") as file:
                    file.write(piece.tobytes())
        self._waiting, self._waiting_rows = [], 0


class Repeats:
    """Which positions of the sequence hold a hash that an earlier position holds too."""

    def __init__(self, pieces: Iterable[_Numbers], expected_length: int, scratch: Path) -> None:
        self.count = 0
        self._by_position = _Buckets(scratch / "by-position", width=1)
        self._position = 0
        self._window = np.zeros(0, np.bool_)
        by_hash = _Buckets(scratch / "by-hash", width=2)
        buckets = expected_length // BUCKET_ROWS + 1
        start = 0
        for hashes in pieces:
            # Settling each piece's own repeats here keeps a placeholder image from flooding one bucket.
            firsts = self._note_repeats(np.stack([hashes, np.arange(start, start + len(hashes), dtype=np.uint64)], 1))
            by_hash.add((firsts[:, 0] * _STIR >> 32) % buckets, firsts)
            start += len(hashes)
        for bucket in range(buckets):
            self._note_repeats(by_hash.read(bucket))

    def next_flags(self, length: int) -> NDArray[np.bool_]:
        """For each of the next `length` positions, whether it is a repeat."""
        while len(self._window) < length:
            repeated = np.zeros(BUCKET_ROWS, np.bool_)
            repeated[self._by_position.read(self._position // BUCKET_ROWS) % BUCKET_ROWS] = True
            self._window = np.concatenate([self._window, repeated])
            self._position += BUCKET_ROWS
        flags, self._window = self._window[:length], self._window[length:]
        return flags

    def _note_repeats(self, rows: _Numbers) -> _Numbers:
        """Takes (hash, position) rows in order of position, and returns the first of each hash."""
        first = np.zeros(len(rows), np.bool_)
        first[np.unique(rows[:, 0], return_index=True)[1]] = True
        positions = rows[~first, 1:]
        self._by_position.add(positions[:, 0] // BUCKET_ROWS, positions)
        self.count += len(positions)
        return rows[first]
