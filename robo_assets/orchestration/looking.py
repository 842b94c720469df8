"""How a sensor looks at a large dataset: briefly, since a tick has 60 seconds, and then it rests."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.last_splits import last_splits, splits_are_current
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import make_plan
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport, SplitsReport

LOOKING_SECONDS = 30.0
_SHARE_OF_A_CORE = 0.02
# A large dataset takes more than that share. With the wait for a tick and one more look, a change shows in two minutes.
_MOST_SECONDS_BETWEEN_ROUNDS = 70
_SECONDS_BETWEEN_LISTINGS = 600


def list_remote(dataset: AnyDataset) -> None:
    """Listing a URL costs money or counts against a rate limit, so a recent one will do."""
    dataset.list_remote(since=time.time() - _SECONDS_BETWEEN_LISTINGS)


class Look:
    """Like a `Build`, it judges each item once. It writes nothing."""

    def __init__(self, dataset: AnyDataset) -> None:
        list_remote(dataset)
        self._planner, self._deadline = Planner(dataset), time.monotonic() + LOOKING_SECONDS

    def plan(self, partitions: Sequence[str]) -> DatasetReport:
        """Of as many as there is time for, from the first."""
        dataset, step = self._planner.dataset, 1 + len(partitions) // 20
        plan = DatasetReport(dataset.name, dataset.item_noun)
        for start in range(0, len(partitions), step):
            part = make_plan(self._planner, Options(), partitions[start : start + step])
            plan.partitions |= part.partitions
            plan.problems, plan.warnings = part.problems, part.warnings
            plan.refusals = plan.refusals or part.refusals
            if time.monotonic() > self._deadline:
                break
        return plan

    def whole_plan(self, partitions: Sequence[str]) -> DatasetReport:
        plan = self.plan(partitions)
        if len(plan.partitions) < len(partitions):
            raise TimeoutError
        return plan

    def current_splits(self) -> SplitsReport | None:
        """Quick once every partition is planned."""
        return last_splits(self._planner.dataset) if splits_are_current(self._planner) else None


class Pace(msgspec.Struct):
    """A sensor's cursor."""

    rest_until: float = 0
    round_began: float = 0
    last_cost: float = 0
    occasion: str = ""
    """What it last looked for. Another one ends the rest."""
    position: int = 0
    """How many partitions an unfinished round has covered. There is no rest within a round."""

    @classmethod
    def read(cls, cursor: str | None) -> Self:
        return msgspec.json.decode(cursor or "{}", type=cls)

    def cursor(self) -> str:
        return msgspec.json.encode(self).decode()

    def rest_left(self) -> float:
        return 0 if self.position else max(0, self.rest_until - time.time())

    @contextmanager
    def looking(self) -> Iterator[None]:
        if not self.position:
            self.round_began = time.time()
        cpu_before = time.thread_time()
        yield
        cost = time.thread_time() - cpu_before
        # One dear look is let off, since the first in a process pays for its imports.
        pause = min(cost, self.last_cost) / _SHARE_OF_A_CORE
        self.rest_until, self.last_cost = self.round_began + min(pause, _MOST_SECONDS_BETWEEN_ROUNDS), cost
