"""A bounded queue of calls, and a thread for each lane that a back end offers. Retrying lost calls happens here."""

import queue
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.workers.calls import Call, Crashed, WorkerLost

# Enough queued work that no worker waits while the parent publishes or lists.
_CALLS_PER_LANE = 4
_IDLE_SECONDS = 0.5


@dataclass(frozen=True)
class Lane:
    """A place where one call at a time can run."""

    run: Callable[[Call], Any]
    is_open: Callable[[], bool] = lambda: True


class Backend(ABC):
    @abstractmethod
    def capacity(self) -> int:
        """How many lanes it can offer now."""

    @abstractmethod
    def new_lane(self) -> Lane: ...

    @abstractmethod
    def close(self) -> None:
        """Stops every worker, and lets go of devices and cores."""

    def watch(self) -> None:  # noqa: B027 (optional)
        """Called while results are awaited. Raises `RunFailed` if they can never come."""


@dataclass
class _Ticket:
    call: Call
    losses: list[WorkerLost] = field(default_factory=list)


class Pool:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._tickets: queue.SimpleQueue[_Ticket | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[tuple[Call, Any]] = queue.SimpleQueue()
        self._lanes = 0
        self._outstanding = 0
        self.is_closed = False

    def has_room(self) -> bool:
        return self._outstanding < _CALLS_PER_LANE * max(1, self._backend.capacity())

    def submit(self, call: Call) -> None:
        self._outstanding += 1
        self._tickets.put(_Ticket(call))
        self._grow()

    def collect(self, wait: bool = True) -> list[tuple[Call, Any]]:
        """Every finished call, with its result, a `Crashed`, or the exception that should stop the run."""
        finished: list[tuple[Call, Any]] = []
        while wait and not finished:
            try:
                finished.append(self._results.get(timeout=1))
            except queue.Empty:
                self._backend.watch()
                self._grow()
        while not self._results.empty():
            finished.append(self._results.get())
        self._outstanding -= len(finished)
        return finished

    def collect_within(self, seconds: float) -> list[tuple[Call, Any]]:
        """Like `collect`, but gives up waiting."""
        try:
            first = self._results.get(timeout=seconds)
        except queue.Empty:
            return []
        self._outstanding -= 1
        return [first, *self.collect(wait=False)]

    def close(self) -> None:
        self.is_closed = True
        self._backend.close()
        for _ in range(self._lanes):
            self._tickets.put(None)

    def _grow(self) -> None:
        """Lanes open on demand, so that a few items do not start a process on every core."""
        while self._lanes < min(self._outstanding, self._backend.capacity()):
            self._lanes += 1
            threading.Thread(target=self._work, args=[self._backend.new_lane()], daemon=True).start()

    def _work(self, lane: Lane) -> None:
        while not self.is_closed:
            if not lane.is_open():
                time.sleep(_IDLE_SECONDS)
                continue
            ticket = self._tickets.get()
            if ticket is None:
                return
            try:
                result = lane.run(ticket.call)
            except WorkerLost as loss:
                ticket.losses.append(loss)
                result = _verdict(ticket.losses)
                if result is None:
                    self._tickets.put(ticket)
                    continue
            except Exception as error:
                result = error
            if isinstance(result, RunFailed | UsageError):
                result = type(result)(f"{ticket.call.label}: {result}")
            self._results.put((ticket.call, result))


def _verdict(losses: list[WorkerLost]) -> Crashed | RunFailed | None:
    """None while the call deserves another try."""
    last = losses[-1]
    alike = sum(loss.by_the_call == last.by_the_call for loss in losses)
    if alike < last.attempts:
        return None
    if last.by_the_call:
        return Crashed(last.how)
    return RunFailed(f"{last.how}, {alike} times in a row. If the machine ran out of memory, try fewer workers")
