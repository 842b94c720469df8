"""Runs one step over many partitions. Several are open at once, so that small ones still fill every worker."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from robo_assets.engine.errors import RunFailed, counted
from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.planning.recipes import Recipes
from robo_assets.engine.planning.reports import StepReport
from robo_assets.engine.planning.sharing import SharedFiles, stale_keys
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.running.execution import InputChanged, execute, turned_down
from robo_assets.engine.running.partition_run import PartitionRun, Result
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.locks import POLL_SECONDS
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.publisher import Change
from robo_assets.engine.step import Step
from robo_assets.engine.workers.calls import Call, Crashed, Shipment
from robo_assets.engine.workers.manager import Workers
from robo_assets.engine.workers.pool import Pool

# When this many items crash their workers and none has been built, the machine is at fault, not the data.
_CRASHES_THAT_FAIL_THE_RUN = 3
# Each publishing waits for the disk, so quick items are published together.
_SECONDS_BETWEEN_PUBLISHING = 0.25


class StepRun:
    def __init__(self, planner: Planner, step: Step[Any], options: Options, workers: Workers, progress: Progress):
        self._options = options
        self._planner, self._step, self._workers, self._progress = planner, step, workers, progress
        self._shipment = Shipment.of(step, prepare=True)
        # A slow download must not pass for an item that hangs.
        self._timeout = None if url_of(planner.dataset.settings.raw) else step.timeout_seconds
        self._pool: Pool | None = None
        self._waiting: deque[str] = deque()
        self._busy: list[str] = []
        self._open: list[PartitionRun] = []
        self._in_flight: dict[Call, tuple[PartitionRun, Decision]] = {}
        self._shares_files = step.shares_files and not options.force
        self._shared = SharedFiles(planner.dataset.layout, step.name, may_write=True)
        self._making: dict[int, Call] = {}
        """By its content, each part that a worker is the first to make."""
        self._following: dict[Call, list[tuple[PartitionRun, Decision]]] = {}
        """The items that wait for a call, since it makes a part that they can then link."""
        self._suspects: list[tuple[PartitionRun, Decision, Change]] = []
        self._has_succeeded = False
        self._next_publishing = 0.0
        self._changed: list[str] = []
        self._said: set[str] = set()

    def run(self, partitions: Sequence[str]) -> Iterator[StepReport]:
        self._waiting.extend(dict.fromkeys(partitions))
        try:
            while self._waiting or self._busy or self._open:
                self._turn()
                for run in [run for run in self._open if not run.unfinished]:
                    report = run.finish()
                    self._close(run)
                    yield report
        finally:
            # Workers stop before their staging folders go.
            self._workers.release(self._pool, abandon=bool(self._in_flight))
            for run in list(self._open):
                self._close(run)
        if self._changed:
            raise RunFailed(
                f"{self._changed[0]} changed while it was being read, which left "
                f"{counted(len(self._changed), self._planner.dataset.item_noun)} unbuilt; "
                "build again once the raw data is still"
            )

    def _turn(self) -> None:
        self._submit()
        if self._waiting and not self._following and (self._pool is None or self._pool.has_room()):
            self._open_next()
            self._collect(wait=False)
        elif self._in_flight:
            self._collect(wait=True)
        elif self._suspects:
            self._convict()
        elif self._busy:
            self._say(f"{self._step.name}: waiting for another build to finish with {self._busy[0]}")
            self._workers.release(self._pool)  # Never wait while holding a GPU.
            self._pool = None
            time.sleep(POLL_SECONDS)
            self._waiting.extend(self._busy)
            self._busy.clear()

    def _open_next(self) -> None:
        partition = self._waiting.popleft()
        lock = PartitionLock(self._planner.dataset.layout, partition)
        if not lock.try_acquire():
            self._busy.append(partition)
            return
        try:
            run = PartitionRun(self._planner, self._step, self._options, partition, lock)
        except BaseException:
            lock.release()
            raise
        self._open.append(run)
        if run.queue and self._pool is None:
            self._pool = self._workers.claim(self._step, self._say)
            if self._pool is None:
                # Let go of the partition, so that its CPU steps go on meanwhile.
                self._close(run)
                self._waiting.appendleft(partition)
                self._say(f"{self._step.name}: waiting for a free GPU")
                self._workers.wait_for_device()
                return
        self._progress.advance(self._step.name, run.start())
        self._submit()

    def _submit(self) -> None:
        for run in self._open:
            while run.queue and self._pool is not None and self._pool.has_room():
                self._start(run, run.queue.popleft(), self._pool)

    def _start(self, run: PartitionRun, decision: Decision, pool: Pool) -> None:
        keys = self._content_keys(decision)
        for key in keys.values():
            if key in self._making:
                self._following.setdefault(self._making[key], []).append((run, decision))
                return
        recipes = self._planner.recipes(self._step) or Recipes()
        equals = {name: self._shared.equal_to(decision, name, recipes) for name in keys}
        label = f"{self._step.name}, item {decision.id}"
        call = Call(execute, self._shipment, run.order(decision, equals), label, self._timeout)
        self._making |= {key: call for name, key in keys.items() if not equals[name]}
        self._in_flight[call] = run, decision
        pool.submit(call)

    def _content_keys(self, decision: Decision) -> dict[str, int]:
        recipes = self._planner.recipes(self._step)
        return stale_keys(decision, recipes) if recipes and self._shares_files else {}

    def _share(self, finished: Set[Call], results: Mapping[PartitionRun, Sequence[Result]]) -> None:
        """Once their files are published."""
        for run, batch in results.items():
            for receipt in (receipt for _, change in batch for receipt in change.made):
                self._shared.add(run.partition, receipt)
        self._making = {key: call for key, call in self._making.items() if call not in finished}
        for call in finished:
            for run, decision in reversed(self._following.pop(call, [])):
                run.queue.appendleft(decision)

    def _gather(self, pool: Pool) -> list[tuple[Call, Any]]:
        """Waits for one result, and for more until it is time to publish. The workers are kept busy meanwhile."""
        latest = pool.collect()
        finished = list(latest)
        while latest and not any(isinstance(result, Exception) for _, result in latest):
            self._submit()
            seconds = self._next_publishing - time.monotonic()
            has_idle_workers = pool.has_room() and (self._waiting or self._following)
            if seconds <= 0 or has_idle_workers or len(finished) == len(self._in_flight):
                break
            latest = pool.collect_within(seconds)
            finished += latest
        self._next_publishing = time.monotonic() + _SECONDS_BETWEEN_PUBLISHING
        return finished

    def _collect(self, wait: bool) -> None:
        if self._pool is None or not self._in_flight:
            return
        results: dict[PartitionRun, list[Result]] = defaultdict(list)
        failure: Exception | None = None
        finished = self._gather(self._pool) if wait else self._pool.collect(wait=False)
        for call, result in finished:
            run, decision = self._in_flight.pop(call)
            if isinstance(result, Change):
                results[run].append((decision, result))
                self._has_succeeded |= result.outcome == "built"
            elif isinstance(result, InputChanged):
                self._changed.append(result.path)
                run.unfinished -= 1
            elif isinstance(result, Crashed):
                reason = f"{result.how} twice on {', '.join(list(call.argument.inputs)[:4]) or 'this item'}"
                self._suspects.append((run, decision, turned_down(call.argument, "rejected", reason)))
            else:
                failure = failure or result
        if failure is None:
            self._submit()  # Refill first: publishing waits for the disk.
        for run, batch in results.items():
            run.accept(batch)
        if failure is not None:
            raise failure
        if self._shares_files:
            self._share({call for call, _ in finished}, results)
        if self._has_succeeded or len(self._suspects) >= _CRASHES_THAT_FAIL_THE_RUN:
            self._convict()
        self._progress.advance(self._step.name, len(finished))

    def _convict(self) -> None:
        if not self._has_succeeded and len(self._suspects) >= _CRASHES_THAT_FAIL_THE_RUN:
            raise RunFailed(f"{self._step.name} fails on every item, so none is blamed: {self._suspects[0][2].reason}")
        for run, decision, change in self._suspects:
            run.accept([(decision, change)])
        self._suspects.clear()

    def _close(self, run: PartitionRun) -> None:
        self._open.remove(run)
        run.lock.release()

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._progress.note(text)
