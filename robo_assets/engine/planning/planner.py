"""Surveys a dataset's partitions, and remembers what it found until someone else writes to their ledgers."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import robo_assets
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, RunFailed, Unreachable, UsageError
from robo_assets.engine.files import require_text_names
from robo_assets.engine.listing_cache import file_stamps
from robo_assets.engine.planning.counting import count_ledger
from robo_assets.engine.planning.decisions import Action
from robo_assets.engine.planning.freshness import Judge
from robo_assets.engine.planning.inputs import InputStates, locate, require_raw
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.recipes import Recipes, recipes_of
from robo_assets.engine.planning.settled import SettledPartition
from robo_assets.engine.planning.survey import Findings, Survey
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import Ledger, Stamp, no_collections, recorded_steps, stamp_of
from robo_assets.engine.step import Item, Step, Upstream

# About 200 MB. Partitions beyond that are judged again when their turn comes, by when the plan is hours old.
_MOST_DECISIONS_KEPT = 100_000


class Planner:
    def __init__(self, dataset: AnyDataset) -> None:
        self.dataset = dataset
        self.steps = list(dataset.steps())
        self.problems: dict[str, RunFailed] = {}
        """Steps whose recipe cannot be known here, as when their model is missing."""
        self._recipes: dict[str, Recipes | None] = {}
        self._found: dict[str, Findings] = {}
        self._sizes: dict[str, int] = {}
        self.has_raw, self._does_without_raw = True, False
        self._redundant: Mapping[str, Mapping[str, str]] | None = None
        self._files_at_start = file_stamps([robo_assets.__file__])
        """The installed code and users' files, before any step has read them."""
        with suppress(BadInput):  # The splits refuse such a file.
            self._files_at_start += file_stamps(dataset.splitter().reads())
        self._wanted_again: dict[str, set[str]] = {}
        """By partition, the items that were redundant earlier in this run."""

    @cached_property
    def listed(self) -> dict[str, None]:
        self.dataset.list_remote()
        require_raw(self.dataset.settings.raw)
        partitions = dict.fromkeys(self.dataset.partitions())
        require_text_names(partitions, self.dataset.settings.raw)
        return partitions

    def do_without_lost_raw(self) -> None:
        """Splits need no raw data, which may all have been deleted by now. Then every item is held."""
        self._does_without_raw = True
        try:
            self.listed  # noqa: B018 (it raises)
        except UsageError:
            if any(map(self._has_raw_files, self.dataset.recorded_partitions())):
                raise
            self.listed, self.has_raw = {}, False

    def _has_raw_files(self, partition: str) -> bool:
        """Whether all that some item was built from is still there."""
        raw = str(self.dataset.settings.raw)
        receipts = (receipt for entry in self.ledgers(partition)[0].entries.values() for receipt in entry.published)
        return any(
            receipt.inputs and all(os.path.exists(locate(raw, file.path)) for file in receipt.inputs)
            for receipt in receipts
        )

    def steps_switched_off(self) -> list[str]:
        return sorted(set(recorded_steps(self.dataset.layout)) - {SPLITS_STEP, *(step.name for step in self.steps)})

    def partitions(self) -> list[str]:
        """Those in `raw`, then those that only the ledger still knows."""
        return list(dict.fromkeys([*self.listed, *self.dataset.recorded_partitions()]))

    def recipes(self, step: Step[Any]) -> Recipes | None:
        if step.name not in self._recipes:
            try:
                self._recipes[step.name] = recipes_of(step, self.dataset)
            except RunFailed as problem:
                self._recipes[step.name], self.problems[step.name] = None, problem
        return self._recipes[step.name]

    def ledgers(self, partition: str, is_locked: bool = False) -> list[Ledger]:
        """In today's form. Whoever will append to them holds the partition's lock, and has that form stored."""
        ledgers = {step.name: Ledger(self.dataset.layout, step.name, partition) for step in self.steps}
        for step, records in self.dataset.migration(ledgers).items():
            if is_locked:
                ledgers[step].append(records, durable=True)
            else:
                ledgers[step].assume(records)
        return list(ledgers.values())

    def redundant(self, partition: str) -> Mapping[str, str]:
        if self._redundant is None:
            self._redundant = self.dataset.redundant()
        return self._redundant.get(partition, {})

    def update_redundant(self) -> None:
        """They depend on every partition's ledgers, so what was found in one may no longer hold."""
        before, now = self._redundant or {}, self.dataset.redundant()
        self._redundant = now
        for partition in before.keys() | now.keys():
            old, new = before.get(partition, {}), now.get(partition, {})
            if old != new:
                self._found.pop(partition, None)
                self._wanted_again.setdefault(partition, set()).update(old.keys() - new.keys())

    def partitions_wanted_again(self) -> set[str]:
        """Those with an unbuilt copy whose original this run has removed or rejected. Each is named once."""
        self.update_redundant()
        wanted, self._wanted_again = self._wanted_again, {}
        found = set()
        for partition, keys in wanted.items():
            for decisions in self.findings(partition).open.values():
                if any(decisions[key].action is Action.BUILD for key in keys & decisions.keys()):
                    found.add(partition)
        return found

    def survey(self, ledgers: Sequence[Ledger], options: Options, running: Sequence[str] = ()) -> Survey:
        """`force` applies to the steps in `running`. Hand the survey to `remember` afterwards."""
        partition, inputs = ledgers[0].header.partition, InputStates(self.dataset.settings.raw)
        judges = [
            Judge(self.dataset, step, ledger, partial(self.recipes, step), inputs, self.redundant(partition))
            for step, ledger in zip(self.steps, ledgers, strict=True)
        ]
        forced, found = running if options.force else (), self._found.pop(partition, None)
        if (
            found is not None
            and found.stamps == [ledger.stamp for ledger in ledgers]
            and found.options.retire_missing >= options.retire_missing
            and found.options.adopt >= options.adopt
            and (not forced or (set(forced) <= set(found.forced) and found.options.items == options.items))
        ):
            return Survey(partition, judges, inputs, found)
        survey = Survey(partition, judges, inputs, Findings(options, forced, {step.name: {} for step in self.steps}))
        survey.judge(self.dataset, *self.items(partition), self.has_raw)
        return survey

    def remember(self, survey: Survey) -> None:
        survey.conclude()
        if self.dataset.cache.writable and not any(survey.open.values()):
            self._keep_settled(survey)
        self._sizes.pop(survey.partition, None)
        size = sum(bool(each.parts) for decisions in survey.open.values() for each in decisions.values())
        if not size or size + sum(self._sizes.values()) <= _MOST_DECISIONS_KEPT:
            self._found[survey.partition] = survey.findings
            self._sizes |= {survey.partition: size} if size else {}

    def settled(self, partition: str) -> SettledPartition | None:
        """If a build left nothing to do in it, and nothing has changed since."""
        stamps = self._stamps(partition)
        place, settings = self._settled_place(partition, stamps), self.dataset.settings
        found = self.dataset.cache.peek(*place, SettledPartition) if place else None
        if found is None or not found.files_are_untouched(str(settings.raw), str(settings.out)):
            return None
        nothing_open: dict[str, dict[str, Any]] = {step.name: {} for step in self.steps}
        self._found[partition] = Findings(Options(), (), nothing_open, stamps=stamps, digests=found.digests)
        return found

    def _stamps(self, partition: str) -> list[Stamp]:
        return [stamp_of(self.dataset.layout.ledger(step.name, partition)) for step in self.steps]

    def _keep_settled(self, survey: Survey) -> None:
        place, ledgers = self._settled_place(survey.partition, survey.findings.stamps), survey.ledgers.values()
        if place and not self.dataset.cache.has(*place):
            describe = partial(SettledPartition.of, ledgers, map(count_ledger, ledgers))
            self.dataset.cache.get(*place, SettledPartition, describe)

    def _settled_place(self, partition: str, stamps: Sequence[Stamp]) -> tuple[str, list[Path], object] | None:
        """Its name in the cache, and the files and the key that it goes by."""
        dataset, listing = self.dataset, None
        with suppress(BadInput, UsageError):
            listing = dataset.listing_hash(partition) if all(stamps) and partition in self.listed else None
        if listing is None:
            return None
        recipes = [sorted(recipe.id for recipe in (self.recipes(step) or Recipes()).values()) for step in self.steps]
        settings = dataset.settings.model_dump(mode="json")
        key = [listing, stamps, recipes, settings, self.redundant(partition), self._files_at_start]
        return f"settled-{partition}", [dataset.layout.ledger(step.name, partition) for step in self.steps], key

    @no_collections()
    def findings(self, partition: str, ledgers: Sequence[Ledger] = ()) -> Findings:
        """As of now, or as of these ledgers. It opens none if it has seen them as they are."""
        stamps = [ledger.stamp for ledger in ledgers] or self._stamps(partition)
        found = self._found.get(partition)
        if found is None or found.stamps != stamps:
            survey = self.survey(ledgers or self.ledgers(partition), Options())
            self.remember(survey)
            return survey.findings
        return found

    @no_collections()
    def usable(self, partition: str) -> list[Upstream]:
        """The items that are current and whole in every step, sorted by id."""
        ledgers = self.ledgers(partition)
        keys = sorted(ledgers[0].entries.keys() - self.findings(partition, ledgers).left_out.keys())
        items = (_built_steps(ledgers, key) for key in keys)
        return [item for item in items if len(item) == len(ledgers)]

    def skipped(self, partition: str) -> list[Upstream]:
        """The redundant items that a step has filtered, each with the steps before that one."""
        keys = sorted(self.redundant(partition))
        ledgers = self.ledgers(partition) if keys else []
        filtered = (key for key in keys if any(ledger.entry(key).outcome == "filtered" for ledger in ledgers))
        return [_built_steps(ledgers, key) for key in filtered]

    def held(self) -> dict[str, set[str]]:
        found = {partition: self.findings(partition).held for partition in self.dataset.recorded_partitions()}
        return {partition: keys for partition, keys in found.items() if keys}

    def items(self, partition: str) -> tuple[Sequence[Item[Any]], BadInput | None]:
        try:
            return items_of(self.dataset, partition) if partition in self.listed else ((), None)
        except UsageError as error:
            if not self._does_without_raw:
                raise
            return (), Unreachable(str(error))


def _built_steps(ledgers: Sequence[Ledger], key: str) -> Upstream:
    steps = {ledger.header.step: ledger.built(key) for ledger in ledgers}
    return {step: built for step, built in steps.items() if built}


def items_of(dataset: AnyDataset, partition: str) -> tuple[Sequence[Item[Any]], BadInput | None]:
    """A partition's listing, or why it has none."""
    try:
        items = dataset.items(partition)
    except BadInput as error:
        return (), error
    ids = {item.id for item in items}
    require_text_names(ids, dataset.settings.raw)
    if len(ids) != len(items):
        raise RunFailed(f"partition {partition} of {dataset.name} lists two items under one id")
    return items, None
