"""Surveys a dataset's partitions, and remembers what it found until someone else writes to their ledgers."""

import os
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, RunFailed, Unreachable, UsageError
from robo_assets.engine.files import require_text_names
from robo_assets.engine.planning.freshness import Judge
from robo_assets.engine.planning.inputs import InputStates, locate, require_raw
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.recipes import Recipes, recipes_of
from robo_assets.engine.planning.survey import Findings, Survey
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions, recorded_steps, stamp_of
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
            layout, first, raw = self.dataset.layout, self.steps[0].name, str(self.dataset.settings.raw)
            entries = (
                at for key in recorded_partitions(layout, first) for at in Ledger(layout, first, key).entries.values()
            )
            if any(
                each.inputs and all(os.path.exists(locate(raw, at.path)) for at in each.inputs)
                for entry in entries
                for each in entry.published
            ):
                raise
            self.listed, self.has_raw = {}, False

    def steps_switched_off(self) -> list[str]:
        return sorted(set(recorded_steps(self.dataset.layout)) - {SPLITS_STEP, *(step.name for step in self.steps)})

    def partitions(self) -> list[str]:
        """Those in `raw`, then those that only the ledger still knows."""
        return list(dict.fromkeys([*self.listed, *recorded_partitions(self.dataset.layout, self.steps[0].name)]))

    def recipes(self, step: Step[Any]) -> Recipes | None:
        if step.name not in self._recipes:
            try:
                self._recipes[step.name] = recipes_of(step, self.dataset)
            except RunFailed as problem:
                self._recipes[step.name], self.problems[step.name] = None, problem
        return self._recipes[step.name]

    def ledgers(self, partition: str) -> list[Ledger]:
        return [Ledger(self.dataset.layout, step.name, partition) for step in self.steps]

    def survey(self, ledgers: Sequence[Ledger], options: Options, running: Sequence[str] = ()) -> Survey:
        """`force` applies to the steps in `running`. Hand the survey to `remember` afterwards."""
        partition, inputs = ledgers[0].header.partition, InputStates(self.dataset.settings.raw)
        judges = [
            Judge(step, at, partial(self.recipes, step), inputs) for step, at in zip(self.steps, ledgers, strict=True)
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
        self._sizes.pop(survey.partition, None)
        size = sum(bool(each.parts) for decisions in survey.open.values() for each in decisions.values())
        if not size or size + sum(self._sizes.values()) <= _MOST_DECISIONS_KEPT:
            self._found[survey.partition] = survey.findings
            self._sizes |= {survey.partition: size} if size else {}

    @no_collections()
    def findings(self, partition: str, ledgers: Sequence[Ledger] = ()) -> Findings:
        """As of now, or as of these ledgers. It opens none if it has seen them as they are."""
        stamps = [at.stamp for at in ledgers] or [
            stamp_of(self.dataset.layout.ledger(at.name, partition)) for at in self.steps
        ]
        if (found := self._found.get(partition)) is None or found.stamps != stamps:
            self.remember(survey := self.survey(ledgers or self.ledgers(partition), Options()))
            return survey.findings
        return found

    @no_collections()
    def usable(self, partition: str) -> list[Upstream]:
        """The items that are current and whole in every step, sorted by id."""
        ledgers = self.ledgers(partition)
        keys = sorted(ledgers[0].entries.keys() - self.findings(partition, ledgers).left_out.keys())
        items = ({at.header.step: built for at in ledgers if (built := at.built(key))} for key in keys)
        return [item for item in items if len(item) == len(ledgers)]

    def held(self) -> dict[str, set[str]]:
        partitions = recorded_partitions(self.dataset.layout, self.steps[0].name)
        return {partition: held for partition in partitions if (held := self.findings(partition).held)}

    def items(self, partition: str) -> tuple[Sequence[Item[Any]], BadInput | None]:
        try:
            return items_of(self.dataset, partition) if partition in self.listed else ((), None)
        except UsageError as error:
            if not self._does_without_raw:
                raise
            return (), Unreachable(str(error))


def items_of(dataset: AnyDataset, partition: str) -> tuple[Sequence[Item[Any]], BadInput | None]:
    """A partition's listing, or why it has none."""
    try:
        items = dataset.items(partition)
    except BadInput as error:
        return (), error
    require_text_names(ids := {item.id for item in items}, dataset.settings.raw)
    if len(ids) != len(items):
        raise RunFailed(f"partition {partition} of {dataset.name} lists two items under one id")
    return items, None
