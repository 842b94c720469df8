"""What differs between two builds of a dataset, from their ledgers, manifests and statistics. It reads no media."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robo_assets.engine.dataset import AnyDataset, Edit
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.files import read_text
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.planning.last_splits import SUMMARY, splits_ledger
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, all_recorded, no_collections, stamp_of
from robo_assets.engine.state.manifest import manifest_files

_SAMPLES = pa.schema({"id": pa.large_string(), "split": pa.string(), "version": pa.large_string()})
_COUNTS = ("count", "num_transitions", "num_trajectories")


@dataclass(frozen=True)
class Shift:
    """The number that moved furthest, of one list in a file of statistics."""

    file: str
    key: str
    index: int | None
    """None if the list came, went or changed its length."""
    before: float | None
    after: float | None
    share: float
    """Of the largest magnitude in that list."""


@dataclass(frozen=True)
class Diff:
    added: list[str]
    removed: list[str]
    changed: list[str]
    moved: list[str]
    moves: dict[str, int]
    """Such as {"train to val": 3}."""
    settings: dict[str, tuple[Any, Any]]
    edits: list[Edit]
    statistics: list[Shift]


@environment_errors()
def diff(dataset: AnyDataset, before: Path, after: Path) -> Diff:
    """Each folder is a snapshot's, or `out`."""
    old, new = _Side(dataset, before), _Side(dataset, after)
    both = old.samples.join(new.samples, "id", join_type="full outer", left_suffix="0", right_suffix="1").sort_by("id")
    moved = both.filter(pc.field("split0") != pc.field("split1"))
    moves = moved.group_by(["split0", "split1"]).aggregate([([], "count_all")]).to_pylist()
    # Val and test often hold copies of train's statistics.
    files = {(old.statistics.get(path), new.statistics.get(path)): path for path in _deepest_first(old, new)}
    shifts = [shift for texts, file in files.items() if texts[0] != texts[1] for shift in _shifts(file, *texts)]
    shifts = [shift for shift in shifts if not _is_bookkeeping(shift.key, dataset)]
    # A key that one side lacks came with a later release, or went with it.
    settings = {
        key: (value, new.settings[key])
        for key, value in sorted(old.settings.items())
        if new.settings.get(key, value) != value
    }
    return Diff(
        added=both.filter(pc.field("split0").is_null())["id"].to_pylist(),
        removed=both.filter(pc.field("split1").is_null())["id"].to_pylist(),
        changed=both.filter(pc.field("version0") != pc.field("version1"))["id"].to_pylist(),
        moved=moved["id"].to_pylist(),
        moves=dict(sorted((f"{move['split0']} to {move['split1']}", move["count_all"]) for move in moves)),
        settings=settings,
        edits=list(dataset.edits_between(before, after, settings)),
        statistics=sorted(shifts, key=lambda shift: (shift.index is None, -shift.share, shift.file, shift.key)),
    )


def _is_bookkeeping(key: str, dataset: AnyDataset) -> bool:
    """Such numbers move with every episode that comes or goes, and say nothing about the data."""
    column, _, label = key.rpartition("/")
    return column in dataset.numbering or label in _COUNTS


class _Side:
    def __init__(self, dataset: AnyDataset, folder: Path) -> None:
        layout = Layout(folder, dataset.kind)
        ledger = splits_ledger(layout)
        summary = ledger.entry(SUMMARY).receipts
        if not summary or not manifest_files(layout):
            raise UsageError(f"the build of {folder} has not finished, so it cannot be compared; run `build`")
        self.settings = ledger.recipes[summary[0].recipe].settings
        self.statistics = {
            path: read_text(folder / path)
            for path, entry in ledger.entries.items()
            if entry.outcome == "built" and path.endswith(".json") and "stat" in Path(path).name
        } | {path: json.dumps(value) for path, value in dataset.derived_statistics(folder).items()}
        items, batches = _item_versions(layout, {SPLITS_STEP, *dataset.aiding_steps}), []
        for rows in (batch for file in manifest_files(layout) for batch in pq.ParquetFile(file).iter_batches()):
            versions = pa.array(dataset.sample_versions(folder, rows, items), pa.large_string())
            batches.append(pa.record_batch([rows["id"], rows["split"], versions], _SAMPLES.names).cast(_SAMPLES))
        self.samples = pa.Table.from_batches(batches, _SAMPLES)
        if stamp_of(ledger.path) != ledger.stamp:
            raise RunFailed(f"a build is changing {folder}; let it end, and compare again")


@no_collections()
def _item_versions(layout: Layout, passed_over: set[str]) -> dict[str, str]:
    """A hash of the content of each item's files, wherever they lie."""
    hashes = defaultdict[str, list[str]](list)
    for step, partition in all_recorded(layout):
        for key, entry in Ledger(layout, step, partition).entries.items() if step not in passed_over else ():
            hashes[key] += [output.hash for receipt in entry.published for output in receipt.outputs]
    return {key: hash_bytes("".join(found).encode()) for key, found in hashes.items()}


def _deepest_first(old: _Side, new: _Side) -> list[str]:
    return sorted({*old.statistics, *new.statistics}, key=lambda path: (-len(path), path))


def _shifts(file: str, before: str | None, after: str | None) -> Iterator[Shift]:
    try:
        old, new = (dict(_lists(json.loads(text or "{}"), "")) for text in (before, after))
    except ValueError as error:
        raise UsageError(f"{file} is not JSON: {error}") from None
    for key in {*old, *new}:
        if key not in old or key not in new or len(old[key]) != len(new[key]):
            yield Shift(file, key, None, None, None, 1)
            continue
        moves = np.abs(new[key] - old[key])
        if moves.any():
            index, scale = int(moves.argmax()), np.abs([old[key], new[key]]).max()
            yield Shift(file, key, index, float(old[key][index]), float(new[key][index]), float(moves[index] / scale))


def _lists(value: Any, key: str) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _lists(inner, f"{key}/{name}" if key else name)
        return
    numbers = list(_numbers(value))
    if numbers:
        yield key, np.nan_to_num(np.array(numbers, float))


def _numbers(value: Any) -> Iterator[float]:
    if isinstance(value, list):
        for inner in value:
            yield from _numbers(inner)
    elif isinstance(value, int | float):
        yield value
