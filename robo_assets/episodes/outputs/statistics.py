"""Exact statistics of more rows than fit in memory, from summaries of packs of episodes that are kept between builds.

A summary holds each dimension sorted, and every 128th value of that. The samples of all packs bracket a quantile, so
it takes a few pages of each pack to find it, and a new episode sorts only its own pack.
"""

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import msgspec
import numpy as np

from robo_assets.engine.files import replacing
from robo_assets.engine.hashing import hash_value

QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}
MAX_QUANTILE_WIDTH = 512
"""Wider columns, such as point clouds, get no quantiles unless a trainer needs them."""
_STRIDE = 128
_ALIGNMENT = 64

Arrays = dict[str, np.ndarray]


class Summaries:
    """Named arrays in the cache, under keys that stand for their content."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._used = folder, set[Path]()

    def get(self, key: object, compute: Callable[[], Mapping[str, Arrays]]) -> Path:
        """For `read_summary`. `key` is a JSON value."""
        path = self._folder / hash_value(key)
        self._used.add(path)
        if not path.exists():
            with replacing(path) as temporary:
                _write(temporary, compute())
        return path

    def path(self, name: str) -> Path:
        return self._folder / name

    def names_in_use(self) -> list[str]:
        return sorted(path.name for path in self._used)

    def has_all(self, names: Iterable[str]) -> bool:
        return all(self.path(name).exists() for name in names)

    def use(self, names: Iterable[str]) -> None:
        self._used.update(map(self.path, names))

    def forget_the_unused(self) -> None:
        for path in set(self._folder.glob("*")) - self._used:
            path.unlink(missing_ok=True)


def _write(path: Path, summary: Mapping[str, Arrays]) -> None:
    index: dict[str, dict[str, tuple[str, Sequence[int], int]]] = {}
    with open(path, "wb") as file:
        for name, arrays in summary.items():
            for label, array in arrays.items():
                index.setdefault(name, {})[label] = array.dtype.str, array.shape, file.tell()
                file.write(np.ascontiguousarray(array).data)
                file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(msgspec.msgpack.encode(index) + file.tell().to_bytes(8, "little"))


def read_summary(path: Path, name: str) -> Arrays:
    """Mapped, so only what is looked at is read. Each holds a file open until it is dropped."""
    with open(path, "rb") as file:
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    index = msgspec.msgpack.decode(data[int.from_bytes(data[-8:], "little") : -8])
    return {label: np.ndarray(shape, dtype, data, start) for label, (dtype, shape, start) in index[name].items()}


def summarise(values: np.ndarray, any_width: bool = False) -> Arrays:
    """Of one column's [rows, ...] in one pack. NaN and infinity are left out."""
    return summarise_dimensions(_transposed(values.reshape(len(values), -1)), any_width)


def summarise_dimensions(across: np.ndarray, any_width: bool = False) -> Arrays:
    """The same of [dimensions, rows], which it sorts in place."""
    finite = list(across)
    with np.errstate(invalid="ignore"):
        mean = np.array([row.mean(dtype=np.float64) for row in finite])
    is_finite = np.isfinite(mean).all()
    if not is_finite:
        across[np.isinf(across)] = np.nan  # Which sorts last.
        finite = [row[~np.isnan(row)] for row in across]
        mean = np.array([row.mean(dtype=np.float64) if len(row) else 0.0 for row in finite])
    gaps = (row - centre for row, centre in zip(finite, mean, strict=True))
    squares = np.array([np.einsum("i,i", gap, gap) for gap in gaps])
    summary = {"rows": np.array(list(map(len, finite))), "mean": mean, "squares": squares}
    if len(across) > MAX_QUANTILE_WIDTH and not any_width:
        return summary | {"min": np.fmin.reduce(across, axis=1), "max": np.fmax.reduce(across, axis=1)}
    across.sort(axis=1)
    summary |= {"min": across[:, 0], "max": across[:, -1] if is_finite else np.fmax.reduce(across, axis=1)}
    return summary | {"sorted": across, "samples": across[:, _STRIDE - 1 :: _STRIDE]}


def _transposed(values: np.ndarray) -> np.ndarray:
    """In pieces that fit the processor's cache, which is several times as fast."""
    across = np.empty(values.shape[::-1], np.uint8 if values.dtype == bool else values.dtype)
    for start in range(0, len(values), 2048):
        across[:, start : start + 2048] = values[start : start + 2048].T
    return across


def statistics(paths: Sequence[Path], name: str) -> Arrays:
    """`min`, `max`, `mean`, `std`, `count` and NumPy's `QUANTILES` of each dimension, over all the packs' rows.

    Those of a dimension without one finite value are 0.
    """

    def packs() -> Iterator[Arrays]:
        return (read_summary(path, name) for path in paths)

    small = [{label: np.array(array) for label, array in pack.items() if label != "sorted"} for pack in packs()]
    means = np.array([pack["mean"] for pack in small])
    rows = np.array([np.broadcast_to(pack["rows"], pack["mean"].shape) for pack in small])
    totals = np.maximum(rows.sum(axis=0), 1)
    mean = (rows * means).sum(axis=0) / totals
    squares = sum(pack["squares"] for pack in small) + (rows * (means - mean) ** 2).sum(axis=0)
    found = {
        "min": np.nan_to_num(np.fmin.reduce([pack["min"] for pack in small])),
        "max": np.nan_to_num(np.fmax.reduce([pack["max"] for pack in small])),
        "mean": mean,
        "std": np.sqrt(squares / totals),
        "count": np.array([totals.max()]),
    }
    if "samples" not in small[0]:
        return found
    places = np.outer(totals - 1, list(QUANTILES.values()))
    ranks = places.astype(int)
    samples = np.fmin(np.sort(np.hstack([pack["samples"] for pack in small])), found["max"][:, None])
    ladder = np.column_stack([found["min"], samples, found["max"]])
    # Sample i has at least 128 (i + 1) values up to it, and at most 128 i + 127 x packs below it.
    lows = np.take_along_axis(ladder, np.maximum((ranks - (_STRIDE - 1) * len(small)) // _STRIDE + 1, 0), axis=1)
    highs = np.take_along_axis(ladder, np.minimum((ranks + 1) // _STRIDE + 1, ladder.shape[1] - 1), axis=1)
    below, above = np.moveaxis(_select((pack["sorted"] for pack in packs()), ranks, lows, highs), 2, 0)
    return found | dict(zip(QUANTILES, (below + (above - below) * (places - ranks)).T, strict=True))


def _select(blocks: Iterator[np.ndarray], ranks: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """[dimension, rank, 2]: the value at each rank and the next, which are known to lie from `lows` to `highs`."""
    up_to_low = np.zeros(lows.shape, int)
    between: dict[tuple[int, ...], list[np.ndarray]] = {place: [] for place in np.ndindex(lows.shape)}
    for block in blocks:
        for dimension, row in enumerate(block):
            starts, stops = row.searchsorted(lows[dimension], "right"), row.searchsorted(highs[dimension], "left")
            up_to_low[dimension] += starts
            for number, (start, stop) in enumerate(zip(starts.tolist(), stops.tolist(), strict=True)):
                between[dimension, number].append(row[start:stop].copy())
    found = np.empty((*lows.shape, 2))
    for place, pieces in between.items():
        values = np.sort(np.concatenate([[lows[place], highs[place]], *pieces]))
        found[place] = values.take(ranks[place] - up_to_low[place] + np.array([1, 2]), mode="clip")
    return found


def as_lists(found: Arrays, wanted: Sequence[str] | None = None) -> dict[str, list[float]]:
    return {label: found[label].tolist() for label in wanted or found if label in found}
