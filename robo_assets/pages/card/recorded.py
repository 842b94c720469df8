"""What the ledger alone says about a dataset, with no look at its raw data."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.counting import count_ledger
from robo_assets.engine.planning.reports import Reject, StepReport
from robo_assets.engine.state.ledger import Ledger, recorded_partitions

_EXAMPLES = 3
_MOST_REASONS = 50
# Paths, file names and numbers differ from item to item; the rest of a reason is its cause. "MP4" is part of it.
_PARTICULAR = re.compile(r"/|(?<![A-Za-z\d])\d|\d.*\.\w")


def recorded_reports(dataset: AnyDataset, step: str) -> Iterator[tuple[Ledger, StepReport]]:
    """Each partition's ledger and its counts, in which built items are `current`."""
    for partition in recorded_partitions(dataset.layout, step):
        ledger = Ledger(dataset.layout, step, partition)
        yield ledger, count_ledger(ledger)


@dataclass
class RejectGroup:
    step: str
    cause: str
    count: int = 0
    examples: list[Reject] = field(default_factory=list)


class RejectGroups:
    """Rejects by cause, with a few examples of each, in bounded memory."""

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], RejectGroup] = {}

    def add(self, rejects: Iterable[Reject]) -> None:
        for reject in rejects:
            key = reject.step, cause_of(reject.reason)
            if key not in self._groups and len(self._groups) >= _MOST_REASONS:
                key = reject.step, "other reasons"
            group = self._groups.setdefault(key, RejectGroup(*key))
            group.count += 1
            if len(group.examples) < _EXAMPLES:
                group.examples.append(reject)

    def largest_first(self) -> list[RejectGroup]:
        return sorted(self._groups.values(), key=lambda group: -group.count)


def cause_of(reason: str) -> str:
    words = ["…" if _PARTICULAR.search(word) else word for word in reason.split()]
    return re.sub(r"…( …)+", "…", " ".join(words))
