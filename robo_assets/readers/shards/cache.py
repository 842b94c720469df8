"""Lets readers open a raw folder that was never built, by indexing it into the user's cache folder.

The raw folder is never written to. Everything here can be deleted between runs.
"""

import fcntl
import logging
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import msgspec

from robo_assets.datasets.shards.catalog import File, IndexedShard, records_of
from robo_assets.datasets.shards.index_file import VERSION, kept_rows, write_index
from robo_assets.datasets.shards.packed_file import write_packed
from robo_assets.datasets.shards.parquet import parquet_rows
from robo_assets.datasets.shards.shard import FILTERED, KEPT, Packing, Rules, Shard, count_name
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.files import cache_folder, naming_lfs_pointers, replacing, sync
from robo_assets.engine.hashing import hash_value
from robo_assets.readers.opened import Opened
from robo_assets.readers.shards.samples import Samples

_log = logging.getLogger("robo_assets.readers")
# Decoding releases the interpreter's lock, but the work around it does not.
_THREADS = 4


class _Indexed(msgspec.Struct):
    shard: IndexedShard
    counts: dict[str, int]


def open_raw(raw: Path, shards: Sequence[Shard], rules: Rules) -> Samples:
    """Every kept row. A shard that cannot be read is left out alone, with a warning."""
    folder = cache_folder()

    def attempt(shard: Shard) -> _Indexed | Exception:
        try:
            return _index(raw, shard, rules, folder)
        except (BadInput, Filtered) as error:
            return error

    # Decoding silences Pillow's warnings for a moment, which threads can leave in force.
    with warnings.catch_warnings(), ThreadPoolExecutor(_THREADS) as pool:
        results = list(pool.map(attempt, shards))
    indexed = [result for result in results if isinstance(result, _Indexed)]
    problems = [str(result) for result in results if isinstance(result, BadInput)]
    if problems and not indexed:
        raise ValueError(f"no shard in {raw} can be read: {problems[0]}")
    for problem in problems:
        warnings.warn(f"A shard is left out: {problem}", stacklevel=2)
    counts = sum((Counter(result.counts) for result in indexed), Counter[str]())
    summary = f"{raw}: " + ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items()))
    if all(name.startswith((count_name(KEPT), count_name(FILTERED))) for name in counts):
        _log.info(summary)
    else:
        warnings.warn(f"{summary}. `robo-assets build` lists each row with its reason.", stacklevel=2)
    found = [result.shard for result in indexed]
    records = [records_of(kept_rows(folder / shard.index.path)) for shard in found]
    return Samples.of(raw, Opened(folder), found, records)


def packed_copy(source: Path, index: Path, images_hash: str) -> Path:
    """A mappable copy of a Parquet shard whose row groups are too large to read one image from."""
    status = index.stat()
    path = cache_folder() / f"{hash_value([VERSION, images_hash, str(index), status.st_mtime_ns])}.arrow"
    _make_once(path, lambda to: write_packed(parquet_rows(source, downloads=False), index, Packing(), "", to))
    return path


def _index(raw: Path, shard: Shard, rules: Rules, folder: Path) -> _Indexed:
    if shard.problem:
        raise BadInput(shard.problem)
    try:
        states = [(raw / file, (raw / file).stat()) for file in shard.files]
    except FileNotFoundError as error:
        raise BadInput(f"{error.filename} is missing") from None
    stamps = [(str(path), status.st_size, status.st_mtime_ns) for path, status in states]
    key = hash_value([VERSION, shard.id, shard.path, stamps, asdict(rules)])
    index, receipt = folder / f"{key}.parquet", folder / f"{key}.json"

    def write(path: Path) -> None:
        _log.warning("Indexing %s, once. `robo-assets build` does this ahead of time, on every core.", shard.path)
        with naming_lfs_pointers(raw / file for file in shard.files), replacing(index) as temporary:
            summary = write_index(raw, shard, rules, temporary)
            sync(temporary)
        file = File(index.name, index.stat().st_size)
        found = IndexedShard(shard.id, shard.format, shard.path, summary.rows, summary.images_hash, file)
        path.write_bytes(msgspec.json.encode(_Indexed(found, dict(summary.counts))))

    _make_once(receipt, write, needs=index)
    return msgspec.json.decode(receipt.read_bytes(), type=_Indexed)


def _make_once(path: Path, write: Callable[[Path], None], needs: Path | None = None) -> None:
    """Of the ranks and workers that want `path` at once, one writes it and the others wait."""

    def done() -> bool:
        return path.exists() and (needs is None or needs.exists())

    if done():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path.with_suffix(".lock"), "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not done():
            with replacing(path) as temporary:
                write(temporary)
                sync(temporary)
