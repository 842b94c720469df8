"""How the manifest's columns are distributed. It is read a batch of one column at a time, whatever its size."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from robo_assets.engine.splitter import MANIFEST_COLUMNS
from robo_assets.engine.step import Column
from robo_assets.pages.card.units import number

_MOST_BINS = 10
_MOST_CATEGORIES = 12
_BATCH_ROWS = 65_536
_PLACES = ("episode_index", "row")
"""They number the samples, and so say nothing about them."""


@dataclass(frozen=True)
class Histogram:
    column: Column
    lowest: float
    mean: float
    highest: float
    edges: Sequence[float]
    counts: Sequence[int]
    is_whole: bool

    def bins(self) -> list[tuple[str, int]]:
        """Each bin's range, in as many digits as tell it from the next, with its count."""
        if self.lowest == self.highest:
            return [(number(self.lowest), self.counts[0])]
        digits = (
            0 if self.is_whole else max(0, 1 - math.floor(math.log10((self.highest - self.lowest) / len(self.counts))))
        )
        ends = [min(edge - self.is_whole, self.highest) for edge in self.edges[1:]]
        ranges = (dict.fromkeys(f"{end:,.{digits}f}" for end in pair) for pair in zip(self.edges, ends, strict=False))
        return list(zip(map(" to ".join, ranges), self.counts, strict=True))


@dataclass(frozen=True)
class Categories:
    column: Column
    counts: Sequence[tuple[str, int]]


def distributions(files: Sequence[Path], columns: Sequence[Column]) -> list[Histogram | Categories]:
    """A histogram of each numeric column, and the counts of any other that repeats a few values."""
    if not files:
        return []
    schema = pq.read_schema(files[0])
    found: list[Histogram | Categories | None] = []
    for column in columns:
        if column.name not in schema.names or column.name in (*_PLACES, *(each.name for each in MANIFEST_COLUMNS)):
            continue
        kind = schema.field(column.name).type
        if pa.types.is_integer(kind) or pa.types.is_floating(kind):
            found.append(_histogram(files, column))
        elif pa.types.is_boolean(kind) or pa.types.is_string(kind):
            found.append(_categories(files, column))
    return [each for each in found if each is not None]


def _batches(files: Sequence[Path], column: Column) -> Iterator[Any]:
    for file in files:
        with pq.ParquetFile(file, pre_buffer=False) as parquet:
            for batch in parquet.iter_batches(_BATCH_ROWS, columns=[column.name], use_threads=False):
                yield batch.column(0).drop_null()


def _numbers(files: Sequence[Path], column: Column) -> Iterator[NDArray[np.float64]]:
    for batch in _batches(files, column):
        values = batch.to_numpy().astype(np.float64)
        values = values[np.isfinite(values)]
        if len(values):
            yield values


def _histogram(files: Sequence[Path], column: Column) -> Histogram | None:
    is_whole = True  # By its values, since a count may be stored as a float.
    lowest, highest, total, rows = math.inf, -math.inf, 0.0, 0
    for values in _numbers(files, column):
        lowest, highest = min(lowest, float(values.min())), max(highest, float(values.max()))
        is_whole &= bool((values == values.round()).all())
        total, rows = total + float(values.sum()), rows + len(values)
    if not rows:
        return None
    most = min(_MOST_BINS, 2 * math.isqrt(rows))
    bins, width = (most, (highest - lowest) / most) if highest > lowest else (1, 1.0)
    if is_whole:
        # Bins of a fractional width would hold unequal numbers of whole values, and look like a comb.
        width = math.ceil((highest - lowest + 1) / most)
        bins = int((highest - lowest) // width) + 1
    counts = np.zeros(bins, np.int64)
    for values in _numbers(files, column):
        counts += np.bincount(np.minimum((values - lowest) // width, bins - 1).astype(np.intp), minlength=bins)
    edges = [lowest + width * place for place in range(bins + 1)]
    return Histogram(column, lowest, total / rows, highest, edges, counts.tolist(), is_whole)


def _categories(files: Sequence[Path], column: Column) -> Categories | None:
    counts: Counter[str] = Counter()
    for batch in _batches(files, column):
        found = pc.value_counts(batch)
        counts.update({str(each["values"]): each["counts"] for each in found[: _MOST_CATEGORIES + 1].to_pylist()})
        if len(counts) > _MOST_CATEGORIES:
            return None
    if max(counts.values(), default=0) < 2:
        return None  # Names, not categories.
    return Categories(column, sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))
