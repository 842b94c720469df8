"""Gathers what the card shows. Nothing here depends on where the folders are, or on the history of builds."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import Struct

from robo_assets import __version__
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.planning.counting import count_ledger
from robo_assets.engine.planning.last_splits import splits_ledger
from robo_assets.engine.planning.reports import Reject, StepReport
from robo_assets.engine.running.inspection import inspect_step
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import STATE_FOLDER
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions
from robo_assets.engine.state.ledger_cache import LedgerCache
from robo_assets.engine.state.receipts import Receipt, Recipe
from robo_assets.engine.step import Picture, Step
from robo_assets.engine.workers.manager import Workers
from robo_assets.episodes.copies import DUPLICATE, LEAK
from robo_assets.episodes.filters import is_objection
from robo_assets.episodes.outputs.account import FILTERED
from robo_assets.episodes.transforms.functions import LEFT_OUT
from robo_assets.pages.card.recorded import RejectGroups

_PICTURES_PER_STEP = 2
_LONGEST_LIST = 8
_COPIES_NAMED = 3
# How a step counts what it leaves out inside its items, such as "rows rejected: undecodable".
_INNER_COUNT = re.compile(r"(\w+) (filtered|rejected): (.+)")


@dataclass
class StepFacts:
    step: Step[Any]
    totals: StepReport
    recipes: dict[tuple[str, str], Recipe] = field(default_factory=dict)
    """Those of the published files, by part and id."""
    pictured: dict[str, str] = field(default_factory=dict)
    """The partitions to draw, each with a hash of what it has published."""
    working_bytes: int = 0
    """Of its files in hidden folders, which no trainer reads."""


@dataclass(frozen=True)
class Dropped:
    """Items, or rows inside them, that one step filtered or rejected for one reason."""

    outcome: str
    noun: str
    step: str
    reason: str
    count: int
    examples: Sequence[Reject] = ()


def dropped(dataset: AnyDataset, steps: Sequence[StepFacts], rejects: RejectGroups) -> list[Dropped]:
    """The most frequent first."""
    noun = dataset.item_noun
    found = [
        Dropped("rejected", noun, group.step, group.cause, group.count, group.examples)
        for group in rejects.largest_first()
    ]
    for each in steps:
        for reason, count in sorted(each.totals.why_filtered.items()):
            if reason not in (DUPLICATE, LEAK):
                found.append(Dropped("filtered", noun, each.step.name, portable(reason, dataset), count))
        for name, count in sorted(each.totals.counts.items()):
            inner = _INNER_COUNT.fullmatch(name)
            if count and inner:
                found.append(Dropped(inner[2], inner[1], each.step.name, inner[3], count))
    return sorted([*found, *_dropped_copies(dataset)], key=lambda each: -each.count)


def _dropped_copies(dataset: AnyDataset) -> list[Dropped]:
    """As the splits list them: a step counts only those that it did not have to encode."""
    account, by_reason = splits_ledger(dataset.layout).built(FILTERED), dict[str, list[Reject]]()
    for line in account.output().read_bytes().splitlines() if account else ():
        episode = json.loads(line)
        if not (is_objection(episode["reason"]) or episode["reason"].startswith(LEFT_OUT)):
            example = Reject(SPLITS_STEP, "", episode["id"], f"a copy of {episode['value']}")
            by_reason.setdefault(episode["reason"], []).append(example)
    return [
        Dropped("filtered", dataset.item_noun, SPLITS_STEP, reason, len(copies), copies[:_COPIES_NAMED])
        for reason, copies in by_reason.items()
    ]


def packed_bytes(dataset: AnyDataset) -> int:
    """Of all that the splits wrote, but for their own records, which hold the raw folder's path."""
    entries = splits_ledger(dataset.layout).entries.values()
    outputs = (output for entry in entries for receipt in entry.published for output in receipt.outputs)
    return sum(output.size for output in outputs if not output.path.startswith(STATE_FOLDER))


class _LedgerFacts(Struct):
    built: int
    filtered: dict[str, int]
    rejects: list[Reject]
    counts: dict[str, int]
    bytes: int
    working_bytes: int
    recipes: list[tuple[str, Recipe]]
    """Each with a part that it made."""


@no_collections()
def step_facts(dataset: AnyDataset, step: Step[Any], rejects: RejectGroups) -> StepFacts:
    facts, cache = StepFacts(step, StepReport(step.name)), LedgerCache(dataset.layout)
    for partition in recorded_partitions(dataset.layout, step.name):
        found = cache.get("card", step.name, partition, _LedgerFacts, _ledger_facts)
        rejects.add(replace(each, reason=without_folders(each.reason, dataset)) for each in found.rejects)
        report = StepReport(step.name, current=found.built, rejected=len(found.rejects), bytes=found.bytes)
        report.why_filtered, report.counts = Counter(found.filtered), Counter(found.counts)
        report.filtered = report.why_filtered.total()
        facts.totals.add(report)
        facts.working_bytes += found.working_bytes
        facts.recipes |= {(part, recipe.id): recipe for part, recipe in found.recipes}
        if found.built and len(facts.pictured) < _PICTURES_PER_STEP:
            facts.pictured[partition] = cache.get("card-picture", step.name, partition, str, _published_hash)
    return facts


def _ledger_facts(ledger: Ledger) -> _LedgerFacts:
    report, receipts = count_ledger(ledger), _built_receipts(ledger)
    used = {(receipt.part, receipt.recipe) for receipt in receipts if receipt.recipe in ledger.recipes}
    return _LedgerFacts(
        built=report.current,
        filtered=dict(report.why_filtered),
        rejects=report.rejects,
        counts=dict(report.counts),
        bytes=report.bytes,
        working_bytes=sum(file.size for receipt in receipts for file in receipt.outputs if file.path.startswith(".")),
        recipes=[(part, ledger.recipes[recipe]) for part, recipe in sorted(used)],
    )


def _published_hash(ledger: Ledger) -> str:
    receipts = _built_receipts(ledger)
    return hash_value([[each.recipe, [state.hash for state in each.inputs], each.values] for each in receipts])


def _built_receipts(ledger: Ledger) -> list[Receipt]:
    entries = (entry for _, entry in sorted(ledger.entries.items()) if entry.outcome == "built")
    return [receipt for entry in entries for receipt in entry.receipts]


def pictures(dataset: AnyDataset, facts: StepFacts, workers: Workers) -> Sequence[Picture]:
    """Drawn again only when their partitions have changed, so they outlive the raw data that they need."""
    name, partitions = facts.step.name, list(facts.pictured)
    drawn: list[Picture] = []

    def draw() -> list[Picture]:
        found = inspect_step(dataset, name, partitions, workers, len(partitions)).values()
        drawn.extend(each.picture for each in found if each.picture)
        if len(drawn) < len(partitions):
            raise UsageError("a picture is missing")  # So that the gap is not remembered.
        return drawn

    if type(facts.step).preview is not Step.preview:
        # A card with a picture too few is better than none; the step's asset says what went wrong.
        with suppress(UsageError):
            cache = ListingCache(dataset.layout.cache, writable=True)
            drawn = cache.get(f"card-{name}", [], [__version__, facts.pictured], list[Picture], draw)
    return [picture for picture in drawn if picture.media_type.startswith("image/")]


def shown_settings(dataset: AnyDataset) -> dict[str, Any]:
    settings = dataset.settings.model_dump(mode="json", exclude=set(DatasetSettings.model_fields), exclude_none=True)
    return {key: portable(value, dataset) for key, value in settings.items()}


def portable(value: Any, dataset: AnyDataset) -> Any:
    """A JSON value with its absolute paths taken out and its long lists cut."""
    if isinstance(value, dict):
        return {key: portable(each, dataset) for key, each in value.items()}
    if isinstance(value, list):
        rest = [f"… and {len(value) - _LONGEST_LIST:,} more"] if len(value) > _LONGEST_LIST else []
        return [portable(each, dataset) for each in value[:_LONGEST_LIST]] + rest
    if not isinstance(value, str):
        return value
    value = without_folders(value, dataset)
    if not value.startswith("/"):
        return value
    return "(a folder)" if os.path.isdir(value) else f"…/{os.path.basename(value)}"


def without_folders(text: str, dataset: AnyDataset) -> str:
    folders = {str(dataset.settings.raw): "<raw>", str(dataset.settings.out): "<out>"}
    for folder in sorted(folders, key=len, reverse=True):
        text = text.replace(folder, folders[folder])
    return text
