"""Decides what each item of a partition needs, step by step. `plan`, `build` and automation all ask it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered, RunFailed
from robo_assets.engine.files import confined, require_text_names
from robo_assets.engine.planning.decisions import Action, Decision
from robo_assets.engine.planning.freshness import Judge
from robo_assets.engine.planning.inputs import InputStates, require_raw
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.recipes import recipes_of
from robo_assets.engine.planning.vanished import held_items
from robo_assets.engine.state.layout import STATE_FOLDER
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Outcome, Recipe
from robo_assets.engine.step import Built, Item, Step

Decisions = dict[str, Decision]
NOT_DOWNLOADED = "not downloaded"
_SETTLED = (Action.KEEP, Action.RECORD)


@dataclass
class Survey:
    """A partition as it stands: its listing, its raw files and the ledger of every step."""

    partition: str
    items: Sequence[Item[Any]]
    unreadable: str | None
    inputs: InputStates
    ledgers: dict[str, Ledger]


class Planner:
    """Plans for a run of the steps named in `running`; `force` applies to those alone."""

    def __init__(self, dataset: AnyDataset, options: Options, running: Sequence[str] | None = None) -> None:
        self.dataset = dataset
        self.options = options
        self.steps = list(dataset.steps())
        self.running = [step.name for step in self.steps if running is None or step.name in running]
        self.problems: dict[str, RunFailed] = {}
        """Steps whose recipe cannot be known here, as when their model is missing."""
        self._recipes: dict[str, Mapping[str, Recipe] | None] = {}

    @cached_property
    def listed(self) -> dict[str, None]:
        require_raw(self.dataset.settings.raw)
        partitions = dict.fromkeys(self.dataset.partitions())
        require_text_names(partitions, self.dataset.settings.raw)
        return partitions

    def recipes(self, step: Step[Any]) -> Mapping[str, Recipe] | None:
        if step.name not in self._recipes:
            try:
                self._recipes[step.name] = recipes_of(step)
            except RunFailed as problem:
                self._recipes[step.name], self.problems[step.name] = None, problem
        return self._recipes[step.name]

    def survey(self, partition: str) -> Survey:
        ledgers = {step.name: Ledger(self.dataset, step.name, partition) for step in self.steps}
        survey = Survey(partition, (), None, InputStates(self.dataset.settings.raw), ledgers)
        try:
            survey.items = self.dataset.items(partition) if partition in self.listed else ()
        except BadInput as error:
            survey.unreadable = str(error)
        require_text_names((item.id for item in survey.items), self.dataset.settings.raw)
        return survey

    def decide(self, survey: Survey, through: str | None = None) -> dict[str, Decisions]:
        """The decisions of every step, or of those up to and including `through`."""
        decided: dict[str, Decisions] = {}
        previous: Decisions | None = None
        built: dict[str, dict[str, Built]] = {item.id: {} for item in survey.items}
        for step in self.steps:
            ledger = survey.ledgers[step.name]
            force = self.options.force and step.name in self.running
            judge = Judge(self.dataset.layout, ledger, self.recipes(step), survey.inputs, force)
            if previous is None:
                previous = self._decide_first(step, survey, judge)
            else:
                previous = self._decide_later(step, ledger, judge, previous, built)
            decided[step.name] = self._chosen(previous)
            if step.name == through or step is self.steps[-1]:
                break
            built = {
                item: {**earlier, step.name: result}
                for item, earlier in built.items()
                if (result := ledger.built(item)) is not None
            }
        return decided

    def _decide_first(self, step: Step[Any], survey: Survey, judge: Judge) -> Decisions:
        ledger = survey.ledgers[step.name]
        decisions = {item.id: _judge(step, ledger, judge, item, {}) for item in survey.items}
        if len(decisions) != len(survey.items):
            raise RunFailed(f"partition {survey.partition} of {self.dataset.name} lists two items under one id")
        if survey.unreadable is not None:
            decisions[survey.partition] = _settle(ledger, survey.partition, "rejected", survey.unreadable)
        for unlisted in ledger.entries.keys() - decisions.keys():
            decisions[unlisted] = _settle(ledger, unlisted, "unbuilt", "")
        if survey.unreadable is None and not self.options.retire_missing:
            for item in held_items(ledger.entries, decisions, survey.inputs):
                decisions[item] = Decision(item, Action.HOLD, "built")
        return decisions

    def _decide_later(
        self, step: Step[Any], ledger: Ledger, judge: Judge, previous: Decisions, built: dict[str, dict[str, Built]]
    ) -> Decisions:
        decisions = {}
        for key, before in previous.items():
            if before.action is Action.HOLD:
                entry = ledger.entries.get(key)
                decisions[key] = Decision(key, Action.HOLD, "built" if entry and entry.receipts else "unbuilt")
            elif before.outcome != "built" or before.item is None:
                decisions[key] = _settle(ledger, key, "unbuilt", "")
            elif key not in built:
                decisions[key] = Decision(key, Action.WAIT, "built", "new", before.item)
            else:
                decision = decisions[key] = _judge(step, ledger, judge, before.item, built[key])
                if before.action not in _SETTLED or before.restored:
                    # Judged on the facts of the last build, which makes it a forecast: fit to show, not to act on.
                    decision.action = Action.WAIT
        for unlisted in ledger.entries.keys() - decisions.keys():
            decisions[unlisted] = _settle(ledger, unlisted, "unbuilt", "")
        return decisions

    def _chosen(self, decisions: Decisions) -> Decisions:
        if self.options.items is None:
            return decisions
        chosen = (decisions[item] for item in sorted(self.options.items & decisions.keys()))
        return {each.id: each for each in chosen if each.outcome == "built" or each.action is not Action.RECORD}


def _judge(step: Step[Any], ledger: Ledger, judge: Judge, item: Item[Any], upstream: Mapping[str, Built]) -> Decision:
    if item.absent:
        return _settle(ledger, item.id, "filtered", NOT_DOWNLOADED, item)
    try:
        decision = judge.decide(item, step.describe(item, upstream), upstream)
        if decision.action is Action.BUILD:
            _require_safe_outputs(decision)
    except Filtered as reason:
        return _settle(ledger, item.id, "filtered", str(reason), item)
    except BadInput as error:
        return _settle(ledger, item.id, "rejected", str(error), item)
    return decision


def _settle(ledger: Ledger, key: str, outcome: Outcome, reason: str, item: Item[Any] | None = None) -> Decision:
    """An item that gets no files, and needs no worker to say so."""
    reason = printable(reason)
    entry = ledger.entries.get(key)
    stands = (entry.outcome, entry.reason, entry.receipts) if entry else ("unbuilt", "", [])
    return Decision(key, Action.KEEP if stands == (outcome, reason, []) else Action.RECORD, outcome, reason, item)


def _require_safe_outputs(decision: Decision) -> None:
    for part in decision.parts.values():
        for path in part.writes:
            if confined(path, f"item {decision.id}") != path or path.startswith(STATE_FOLDER):
                raise BadInput(f"item {decision.id} would be written to {path!r}; wanted a plain path inside `out`")


def printable(text: str) -> str:
    """Reasons quote file names, which need not be valid UTF-8."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()
