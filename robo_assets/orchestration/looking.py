"""How a sensor looks at a large dataset: briefly, since a tick has 60 seconds, and then it rests."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Self

import msgspec

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.plan import make_plan
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.reports import DatasetReport

LOOKING_SECONDS = 10.0
# A dataset has two sensors that look, and together they stay under 5% of a core.
_SHARE_OF_A_CORE = 0.02


def plan_briefly(dataset: AnyDataset, partitions: Sequence[str], seconds: float | None = None) -> DatasetReport:
    """The plan of as many of these as there is time for, from the first. It writes nothing."""
    deadline, planner = time.monotonic() + (seconds or LOOKING_SECONDS), Planner(dataset)
    plan, step = DatasetReport(dataset.name, dataset.item_noun), 1 + len(partitions) // 100
    for start in range(0, len(partitions), step):
        part = make_plan(planner, Options(), partitions[start : start + step])
        plan.partitions |= part.partitions
        plan.problems = part.problems
        if time.monotonic() > deadline:
            break
    return plan


class Pace(msgspec.Struct):
    """A sensor's cursor."""

    rest_until: float = 0
    last_cost: float = 0
    occasion: str = ""
    """What it last looked for. Another one ends the rest."""
    position: int = 0

    @classmethod
    def read(cls, cursor: str | None) -> Self:
        return msgspec.json.decode(cursor or "{}", type=cls)

    def cursor(self) -> str:
        return msgspec.json.encode(self).decode()

    def rest_left(self) -> float:
        return max(0, self.rest_until - time.time())

    @contextmanager
    def looking(self) -> Iterator[None]:
        started = time.thread_time()
        yield
        cost = time.thread_time() - started
        # One dear look is let off, since the first in a process pays for its imports.
        self.rest_until, self.last_cost = time.time() + min(cost, self.last_cost) / _SHARE_OF_A_CORE, cost
