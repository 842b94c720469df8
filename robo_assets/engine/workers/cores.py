"""A build's share of the cores, while other builds run on the machine."""

import math
import os
import time
from itertools import count

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.limits import usable_cores
from robo_assets.engine.state.locks import NodeLock

_RECOUNT_SECONDS = 1


class CoreShare:
    """Each busy build holds a numbered lock, and takes the cores divided by the number of locks held."""

    def __init__(self) -> None:
        self.cores = usable_cores()
        # Jobs that a scheduler has pinned to different cores do not compete.
        self._prefix = f"cores-{hash_value(sorted(os.sched_getaffinity(0)))[:8]}-"
        self._seat: NodeLock | None = None
        self._share = self.cores
        self._counted_at = -math.inf

    def join(self) -> None:
        if self._seat is None:
            seats = (NodeLock(f"{self._prefix}{number}") for number in count())
            self._seat = next(seat for seat in seats if seat.try_acquire())
            self._counted_at = -math.inf

    def leave(self) -> None:
        if self._seat is not None:
            self._seat.release()
            self._seat = None

    def current(self) -> int:
        seat = self._seat
        if seat is not None and time.monotonic() - self._counted_at > _RECOUNT_SECONDS:
            self._counted_at = time.monotonic()
            builds = sum(_is_held(NodeLock(path.name)) for path in seat.path.parent.glob(f"{self._prefix}*"))
            self._share = math.ceil(self.cores / max(1, builds))
        return self._share


def _is_held(lock: NodeLock) -> bool:
    is_free = lock.try_acquire()
    lock.release()
    return not is_free
