"""The workers of one run: which pool a step gets, and for how long."""

import time
from collections.abc import Callable, Iterable, Iterator
from types import ModuleType
from typing import Any, Self

from robo_assets.engine.errors import UsageError
from robo_assets.engine.settings import Compute
from robo_assets.engine.state.locks import POLL_SECONDS
from robo_assets.engine.step import Step
from robo_assets.engine.workers import devices
from robo_assets.engine.workers.calls import Call
from robo_assets.engine.workers.cores import CoreShare
from robo_assets.engine.workers.local import CoreBackend, GpuBackend, SharedProcessBackend
from robo_assets.engine.workers.pool import Backend, Pool
from robo_assets.engine.workers.process import WorkerProcess, worker_environment

# On a CPU one item is decoded while another is computed; more would only queue.
_LANES_WITHOUT_GPU = 2


class Workers:
    """Starts nothing until a step has work. CPU workers then last until `close`, and GPUs until that step ends.

    It serves one step at a time.
    """

    def __init__(self, compute: Compute) -> None:
        self.compute = compute
        self._share = CoreShare()
        self._kept: dict[str, Pool] = {}

    def claim(self, step: Step[Any], note: Callable[[str], None]) -> Pool | None:
        """The pool for a step, or None if it needs a GPU and all are taken."""
        if not step.gpu:
            return self._cpu_pool()
        if self.compute.backend == "ray":
            return Pool(self._cluster().ActorBackend())
        visible = devices.visible_devices()
        if not visible:
            note(f"{step.name}: no GPU is visible, so this runs on the CPU")
            self._share.join()
            process = WorkerProcess(worker_environment(threads=self._cores()), _LANES_WITHOUT_GPU)
            return self._keep("no gpu", lambda: SharedProcessBackend([process]))
        backend = GpuBackend(visible, self._share.cores)
        return Pool(backend) if backend.capacity() else None

    def release(self, pool: Pool | None, abandon: bool = False) -> None:
        """`abandon` stops the calls that are still under way."""
        self._share.leave()
        if pool is not None and (abandon or pool not in self._kept.values()):
            pool.close()

    def wait_for_device(self) -> None:
        """Returns once a GPU was seen free. It holds none."""
        while True:
            time.sleep(POLL_SECONDS)
            for lock in (device.lock() for device in devices.visible_devices()):
                if lock.try_acquire():
                    lock.release()
                    return

    def run_all(self, calls: Iterable[Call]) -> Iterator[tuple[Call, Any]]:
        """Runs calls on the CPU workers, and yields them as `Pool.collect` does."""
        pool, outstanding = None, 0
        try:
            for call in calls:
                pool = pool or self._cpu_pool()
                pool.submit(call)
                finished = pool.collect(wait=not pool.has_room())
                outstanding += 1 - len(finished)
                yield from finished
            while pool is not None and outstanding:
                finished = pool.collect()
                outstanding -= len(finished)
                yield from finished
        finally:
            self.release(pool, abandon=outstanding > 0)

    def close(self) -> None:
        self._share.leave()
        while self._kept:
            self._kept.popitem()[1].close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _cores(self) -> int:
        return self.compute.workers or self._share.current()

    def _cpu_pool(self) -> Pool:
        if self.compute.backend == "ray":
            return self._keep("cpu", lambda: self._cluster().TaskBackend(self.compute.workers))
        self._share.join()
        return self._keep("cpu", lambda: CoreBackend(self._cores))

    def _keep(self, name: str, backend: Callable[[], Backend]) -> Pool:
        if name not in self._kept or self._kept[name].is_closed:
            self._kept[name] = Pool(backend())
        return self._kept[name]

    def _cluster(self) -> ModuleType:
        try:
            from robo_assets.engine.workers import cluster
        except ModuleNotFoundError as error:
            raise UsageError(f'backend = "ray" needs the `ray` extra of robo-assets ({error})') from None
        cluster.connect(self.compute.address)
        return cluster
