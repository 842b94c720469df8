"""Which steps and partitions of each dataset a command is about."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, Filtered, UsageError, environment_errors, unknown
from robo_assets.engine.planning.inputs import require_raw
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import all_partitions
from robo_assets.engine.planning.planner import items_of
from robo_assets.engine.split_rule import position
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.step import Item, Step
from robo_assets.project.model import Project


@dataclass(frozen=True)
class Share:
    """One of several launchers' disjoint shares of the partitions."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text, re.ASCII)
        if not found or int(found[1]) >= int(found[2]):
            raise UsageError(f"the shard is {text!r}; wanted I/N with I from 0 to N - 1, such as 0/8")
        return cls(int(found[1]), int(found[2]))

    def holds(self, partition: str) -> bool:
        # By the key alone, so launchers agree even when they see different listings.
        return int(position(0, partition) * self.count) == self.index


@dataclass(frozen=True)
class Selection:
    """`None` stands for all."""

    dataset: AnyDataset
    partitions: Sequence[str] | None = None
    steps: Sequence[str] | None = None
    items: frozenset[str] | None = None

    def narrowed(self, options: Options) -> Options:
        return options if self.items is None else replace(options, items=self.items)

    @property
    def has_splits(self) -> bool:
        return self.steps is None or SPLITS_STEP in self.steps


def select(
    project: Project,
    partitions: Sequence[str] = (),
    steps: Sequence[str] = (),
    shard: Share | None = None,
    limit: int | None = None,
) -> list[Selection]:
    """Each name has to be known to some dataset, and a dataset that knows none of them is left out."""
    datasets = project.datasets
    assets = {name: _assets(dataset) for name, dataset in datasets.items()}
    chosen_steps = _choose("step", steps, assets) if steps else assets
    chosen_steps = {name: _with_aiding_steps(datasets[name], chosen) for name, chosen in chosen_steps.items()}
    if shard is not None and SPLITS_STEP in _names(steps, ()):
        raise UsageError("a shard writes no splits; run a plain `build` once every shard has ended")
    keys = {name: _partitions(datasets[name]) for name in chosen_steps} if partitions or shard else {}
    keys = _choose("partition", partitions, keys) if partitions else keys
    names = list(keys if partitions else chosen_steps)
    selections = [Selection(datasets[name], keys.get(name), chosen_steps[name] if steps else None) for name in names]
    if limit is not None:
        selections = [first_items(selection, limit) for selection in selections]
    if shard is None:
        return selections
    return [
        replace(
            each,
            partitions=list(filter(shard.holds, each.partitions or ())),
            steps=[step for step in chosen_steps[name] if step != SPLITS_STEP],
        )
        for name, each in zip(names, selections, strict=True)
    ]


@environment_errors()
def first_items(selection: Selection, count: int) -> Selection:
    """Of those that are there and not filtered. Later partitions are not even listed."""
    dataset, step = selection.dataset, selection.dataset.steps()[0]
    dataset.list_remote()
    require_raw(dataset.settings.raw)
    partitions = [key for key in dataset.partitions() if selection.partitions is None or key in selection.partitions]
    wanted = ((item.id, key) for key in partitions for item in items_of(dataset, key)[0] if _is_wanted(step, item))
    first = dict(islice(wanted, count))
    # With none, the whole plan says why.
    return replace(selection, partitions=sorted(set(first.values())), items=frozenset(first)) if first else selection


def _is_wanted(step: Step[Any], item: Item[Any]) -> bool:
    try:
        with suppress(BadInput):
            step.describe(item, {})
    except Filtered:
        return False
    return not item.absent


def _with_aiding_steps(dataset: AnyDataset, chosen: Sequence[str]) -> list[str]:
    """With those that stand right before a chosen step."""
    found: list[str] = []
    is_needed = False
    for name in reversed(_assets(dataset)):
        is_needed = name in chosen or (is_needed and name in dataset.aiding_steps)
        if is_needed:
            found.insert(0, name)
    return found


def _assets(dataset: AnyDataset) -> list[str]:
    return [dataset.source_name, *(step.name for step in dataset.steps()), SPLITS_STEP]


@environment_errors()
def _partitions(dataset: AnyDataset) -> list[str]:
    return all_partitions(dataset)


def _choose(noun: str, given: Sequence[str], available: Mapping[str, list[str]]) -> dict[str, list[str]]:
    known = dict.fromkeys(each for names in available.values() for each in names)
    wanted = set(_names(given, known))
    for name in sorted(wanted - known.keys()):
        raise UsageError(unknown(noun, name, known))
    chosen = {dataset: [each for each in names if each in wanted] for dataset, names in available.items()}
    return {dataset: names for dataset, names in chosen.items() if names}


def _names(given: Sequence[str], known: Collection[str]) -> Iterator[str]:
    """Commas separate names, unless they are part of one."""
    for text in given:
        yield from [text] if text in known else (name.strip() for name in text.strip(",").split(","))
