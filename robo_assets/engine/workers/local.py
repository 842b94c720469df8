"""Back ends on this machine: a process per core, or a process per device with several decoding threads."""

import math
import time
from collections.abc import Callable, Sequence
from functools import partial

from robo_assets.engine.state.locks import NodeLock
from robo_assets.engine.workers.devices import Device
from robo_assets.engine.workers.pool import Backend, Lane
from robo_assets.engine.workers.process import WorkerProcess, worker_environment

_RECLAIM_SECONDS = 5


def lanes_per_gpu(cores: int, gpus: int) -> int:
    """How many items are decoded at once for one device."""
    return max(3, min(8, cores // gpus))


class CoreBackend(Backend):
    def __init__(self, allowed: Callable[[], int]) -> None:
        self._allowed = allowed
        self._processes: list[WorkerProcess] = []

    def capacity(self) -> int:
        return self._allowed()

    def new_lane(self) -> Lane:
        number, process = len(self._processes), WorkerProcess(worker_environment())
        self._processes.append(process)
        return Lane(process.run, lambda: number < self._allowed())

    def close(self) -> None:
        for process in self._processes:
            process.close()


class SharedProcessBackend(Backend):
    """Processes with several lanes each, filled evenly."""

    def __init__(self, processes: Sequence[WorkerProcess] = ()) -> None:
        self._lanes_in_use = dict.fromkeys(processes, 0)

    def capacity(self) -> int:
        return sum(process.lanes for process in self._lanes_in_use)

    def new_lane(self) -> Lane:
        process, lane = min(self._lanes_in_use.items(), key=lambda pair: pair[1])
        self._lanes_in_use[process] += 1
        return Lane(partial(process.run, lane=lane))

    def close(self) -> None:
        for process in self._lanes_in_use:
            process.close()


class GpuBackend(SharedProcessBackend):
    """Takes the devices that are free, and others as they come free. It never waits for one."""

    def __init__(self, devices: Sequence[Device], cores: int) -> None:
        super().__init__()
        self._unclaimed = list(devices)
        self._lanes = lanes_per_gpu(cores, len(devices))
        self._locks: list[NodeLock] = []
        self._tried_at = -math.inf

    def capacity(self) -> int:
        if time.monotonic() - self._tried_at > _RECLAIM_SECONDS:
            self._tried_at = time.monotonic()
            self._unclaimed = [device for device in self._unclaimed if not self._claim(device)]
        return super().capacity()

    def close(self) -> None:
        super().close()
        for lock in self._locks:
            lock.release()

    def _claim(self, device: Device) -> bool:
        lock = device.lock()
        if not lock.try_acquire():
            return False
        assert lock.descriptor is not None
        self._locks.append(lock)
        # The worker shares the lock, so the device stays taken for as long as an orphan could still be using it.
        process = WorkerProcess(worker_environment(gpu=device.selector), self._lanes, [lock.descriptor])
        self._lanes_in_use[process] = 0
        return True
