"""The parent's handle on one worker process, which starts on first use and again after it dies."""

import os
import pickle
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

import robo_assets
from robo_assets.engine.errors import RunFailed
from robo_assets.engine.workers.calls import Call, WorkerLost

_CRASH_SIGNALS = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def worker_environment(threads: int = 1, gpu: str | None = "") -> dict[str, str]:
    """`gpu` is the one device that the worker may see: "" for none, or None to leave the choice as it is."""
    environment = dict.fromkeys(_THREAD_VARIABLES, str(threads))
    return environment if gpu is None else {**environment, "CUDA_VISIBLE_DEVICES": gpu}


class _Incarnation:
    def __init__(self, lanes: int, environment: Mapping[str, str], inherited: Sequence[int]) -> None:
        pipes = [Pipe() for _ in range(lanes)]
        self.connections: list[Connection] = [ours for ours, _ in pipes]
        self.shipped: list[str | None] = [None] * lanes
        descriptors = [theirs.fileno() for _, theirs in pipes]
        # Not multiprocessing, whose children import the parent's main module, and with it Dagster.
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "robo_assets.engine.workers.serve", *map(str, descriptors)],
            stdin=subprocess.PIPE,
            stdout=2,  # Standard output may be carrying JSON.
            pass_fds=[*descriptors, *inherited],
            env={"TF_CPP_MIN_LOG_LEVEL": "3", **os.environ, **environment, "PYTHONPATH": _import_path()},
        )
        for _, theirs in pipes:
            theirs.close()

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        self.process.stdin.close()


def _import_path() -> str:
    """Lets a worker find this package even where it is not installed, as in a bare checkout."""
    root = Path(robo_assets.__file__).parents[1]
    ours = [] if root.name in ("site-packages", "dist-packages") else [str(root)]
    return os.pathsep.join(filter(None, [*ours, os.environ.get("PYTHONPATH")]))


class WorkerProcess:
    """Serves one call at a time on each of its lanes. It holds the `inherited` descriptors for as long as it lives."""

    def __init__(self, environment: Mapping[str, str], lanes: int = 1, inherited: Sequence[int] = ()) -> None:
        self.lanes = lanes
        self._environment, self._inherited = environment, inherited
        self._guard = threading.Lock()
        self._current: _Incarnation | None = None
        self._is_closed = False

    def run(self, call: Call, lane: int = 0) -> Any:
        """The call's result, or the exception that it ended in. Raises `WorkerLost`."""
        worker = self._alive()
        if worker.shipped[lane] != call.shipment.token:
            failure = self._exchange(worker, lane, call.shipment, None, may_blame=False)
            if failure is not None:
                return failure
            worker.shipped[lane] = call.shipment.token
        message = call.function, call.shipment.token, call.argument
        return self._exchange(worker, lane, message, call.timeout_seconds, may_blame=self.lanes == 1)

    def close(self) -> None:
        with self._guard:
            self._is_closed = True
            if self._current is not None:
                self._current.stop()

    def _alive(self) -> _Incarnation:
        with self._guard:
            if self._is_closed:
                raise RunFailed("the workers have been stopped")
            if self._current is None or self._current.process.poll() is not None:
                if self._current is not None:
                    self._current.stop()
                self._current = _Incarnation(self.lanes, self._environment, self._inherited)
            return self._current

    def _exchange(self, worker: _Incarnation, lane: int, message: Any, timeout: float | None, may_blame: bool) -> Any:
        connection, request = worker.connections[lane], pickle.dumps(message)
        try:
            connection.send_bytes(request)
            if connection.poll(timeout):
                return pickle.loads(connection.recv_bytes())
        except (EOFError, OSError):
            status = worker.process.wait()
            how = f"died of {signal.Signals(-status).name}" if status < 0 else f"exited with status {status}"
            raise WorkerLost(f"a worker {how}", may_blame and -status in _CRASH_SIGNALS) from None
        worker.stop()
        raise WorkerLost(f"a worker hung for {timeout:g} seconds", may_blame)
