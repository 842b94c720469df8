"""A partition's raw data in a few numbers, for its asset and for the sensors."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered, environment_errors
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.planning.inputs import InputStates, locate
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner, items_of
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.receipts import ABSENT
from robo_assets.engine.step import Item, Step


@dataclass(frozen=True)
class Listing:
    items: int
    absent: int
    files: int
    bytes: int
    last_modified: float
    """When its newest file was written, in seconds since the epoch. 0 behind a URL."""
    data_version: str
    unreadable: str | None
    last_changed: float = 0
    """When a file last arrived or changed here. Unlike `last_modified`, no copy carries it over."""


@environment_errors()
def list_partition(dataset: AnyDataset, partition: str) -> Listing:
    """For a partition in `dataset.partitions()`. Covers the files that the first step reads, and opens no ledger."""
    items, unreadable = items_of(dataset, partition)
    return _listing(items, unreadable, files_read(dataset.steps()[0], items), InputStates(dataset.settings.raw))


def files_read(step: Step[Any], items: Sequence[Item[Any]]) -> set[str]:
    paths: set[str] = set()
    for item in items:
        with suppress(BadInput, Filtered):
            paths.update(path for part in step.describe(item, {}).values() for path in part.reads if not item.absent)
    return paths


def list_surveyed(planner: Planner, partition: str) -> Listing:
    """The same in a run, from the one judgement that its steps use too."""
    survey, first = planner.survey(planner.ledgers(partition), Options()), planner.steps[0].name
    planner.remember(survey)
    decisions = survey.open[first]
    paths = {path for each in decisions.values() for part in each.parts.values() for path in part.reads}
    settled = (entry for key, entry in survey.ledgers[first].entries.items() if key not in decisions)
    paths.update(state.path for entry in settled for receipt in entry.receipts for state in receipt.inputs)
    return _listing(*planner.items(partition), paths, survey.inputs)


def _listing(items: Sequence[Item[Any]], unreadable: BadInput | None, paths: set[str], inputs: InputStates) -> Listing:
    if unreadable is not None:
        return Listing(0, 0, 0, 0, 0, hash_value(str(unreadable)), str(unreadable))
    states = [inputs[path] for path in sorted(paths) if inputs[path].size != ABSENT]
    stamps = [(state.path, state.size, state.mtime_ns) for state in states]
    return Listing(
        items=len(items),
        absent=sum(item.absent for item in items),
        files=len(states),
        bytes=sum(state.size for state in states),
        last_modified=0 if url_of(inputs.raw) else max((state.mtime_ns for state in states), default=0) / 1e9,
        data_version=hash_value([[item.id for item in items], stamps]),
        unreadable=None,
        last_changed=max((_ctime(locate(inputs.raw, state.path)) for state in states), default=0),
    )


def _ctime(path: str) -> float:
    try:
        return os.stat(path).st_ctime
    except FileNotFoundError:
        return time.time()
