"""Whether the manifest and the trainer's files are those that today's ledgers and settings would give."""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import environment_errors
from robo_assets.engine.files import list_folder, size_of
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.recipes import setting_changes, shaping_settings, splits_recipe
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.splitter import SPLITS_PARTITION, SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions, recorded_steps
from robo_assets.engine.state.ledger_cache import LedgerCache

SUMMARY = "/summary"
"""No file can have this path, so it names the entry that is written last and says what the run saw."""
BUILT = "built"
"""Among the summary's values: how many items stood built in each step."""
URL = "url"


@dataclass
class Overview:
    """The whole dataset, as the splits would find it now."""

    fingerprint: str
    left_out: dict[str, int]
    unbuilt_partitions: list[str]


def splits_ledger(layout: Layout) -> Ledger:
    return Ledger(layout, SPLITS_STEP, SPLITS_PARTITION)


@environment_errors()
def last_splits(dataset: AnyDataset) -> SplitsReport | None:
    """The report of the last finished run, current or not. None while its files are withdrawn."""
    summary = splits_ledger(dataset.layout).built(SUMMARY)
    return None if summary is None else msgspec.convert(summary.facts(), SplitsReport)


def built_url(layout: Layout) -> str | None:
    """Where the last splits' raw data lay, if behind a URL. For a hub dataset, with the commit."""
    return next((each.values.get(URL) for each in splits_ledger(layout).entry(SUMMARY).receipts), None)


def last_fingerprint(layout: Layout) -> str | None:
    """It stands for all that the last splits were made from. None while their files are withdrawn."""
    return next((each.values["fingerprint"] for each in splits_ledger(layout).entry(SUMMARY).receipts), None)


def built_settings(dataset: AnyDataset) -> Any:
    """Those of the last splits, or else today's."""
    settings, ledger = dataset.settings, splits_ledger(dataset.layout)
    with suppress(ValueError):
        for receipt in ledger.entry(SUMMARY).receipts:
            return settings.model_validate(settings.model_dump() | ledger.recipes[receipt.recipe].settings)
    return settings


def changes_since_splits(dataset: AnyDataset) -> list[str]:
    """The settings that differ from those of the last splits, each with both its values."""
    then, now = (
        settings.model_dump(mode="json", exclude={*DatasetSettings.model_fields, *settings.speed_only})
        for settings in (built_settings(dataset), dataset.settings)
    )
    return setting_changes(then, now)


@no_collections()
def built_counts(layout: Layout) -> dict[str, int]:
    counts, cache = Counter[str](), LedgerCache(layout)
    for step in set(recorded_steps(layout)) - {SPLITS_STEP}:
        for partition in recorded_partitions(layout, step):
            counts[step] += cache.get("built", step, partition, int, _count_built)
    return dict(sorted((+counts).items()))


def _count_built(ledger: Ledger) -> int:
    return sum(entry.outcome == "built" for entry in ledger.entries.values())


@environment_errors()
def splits_are_current(planner: Planner) -> bool:
    layout = planner.dataset.layout
    if layout.unsettled.exists():
        return False
    ledger = splits_ledger(layout)
    summary = ledger.built(SUMMARY)
    if summary is None or any(
        receipt.damaged or size_of(layout.out / output.path) != output.size
        for entry in ledger.entries.values()
        for receipt in entry.receipts
        for output in receipt.outputs
    ):
        return False
    (receipt,), now = summary.receipts.values(), overview(planner)
    if receipt.values["fingerprint"] == now.fingerprint:
        return True
    # A summary without `left_out` goes by the ledgers' stat, and holds only if there is nothing to leave out.
    then, today = ledger.recipes[receipt.recipe], splits_recipe(planner.dataset)
    return (
        not ("left_out" in receipt.facts or now.left_out or planner.steps_switched_off() or planner.held())
        and (then.version, then.settings | today.settings) == (today.version, today.settings | then.settings)
        and receipt.values["fingerprint"] == _fingerprint_by_stat(planner)
    )


def overview(planner: Planner) -> Overview:
    """The fingerprint holds no date and no absolute path, so a moved or copied project is still current."""
    dataset, splitter = planner.dataset, planner.dataset.splitter()
    planner.do_without_lost_raw()
    found = {key: planner.findings(key) for key in dataset.recorded_partitions()}
    unbuilt = sorted(planner.listed.keys() - found.keys())
    raw = url_of(dataset.settings.raw) or os.path.relpath(dataset.settings.raw, dataset.settings.out)
    seen = [
        [splitter.version, shaping_settings(dataset), raw],
        [[key, each.digests, each.left_out, sorted(each.held)] for key, each in found.items()],
        [unbuilt, list(map(_hash_if_there, splitter.reads())), *splitter.names()],
    ]
    left_out = Counter(reason for each in found.values() for reason in each.left_out.values())
    return Overview(hash_value(seen), dict(sorted(left_out.items())), unbuilt)


def _fingerprint_by_stat(planner: Planner) -> str:
    seen: list[Any] = [list(planner.listed)]
    for step in planner.steps:
        for file in list_folder(planner.dataset.layout.ledgers / step.name):
            seen.append([step.name, file.name, file.stat().st_size, file.stat().st_mtime_ns])
    return hash_value([*seen, *map(_hash_if_there, planner.dataset.splitter().reads())])


def _hash_if_there(file: Path) -> str | None:
    return hash_file(file) if os.path.isfile(file) else None
