"""The program that a worker process runs: `python -m robo_assets.engine.workers.serve DESCRIPTOR...`.

Each descriptor is a connection that brings calls, and is served by a thread of its own.
"""

import faulthandler
import importlib
import os
import pickle
import signal
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from typing import Any

from robo_assets.engine.errors import DiskFull, RunFailed, UsageError, run_failure
from robo_assets.engine.step import Step
from robo_assets.engine.workers.calls import Shipment

_loading = threading.Lock()
_steps: dict[str, Step[Any]] = {}


def _load(shipment: Shipment) -> None:
    with _loading:
        if shipment.token in _steps:
            return
        _steps.clear()
        sys.path += [folder for folder in shipment.import_path if folder not in sys.path]
        importlib.invalidate_caches()
        step = pickle.loads(shipment.pickled)
        if shipment.prepare:
            step.prepare()
        _steps[shipment.token] = step


def _answer(request: bytes) -> bytes:
    """The pickled result, or the exception that should stop the run."""
    try:
        message = pickle.loads(request)
        if isinstance(message, Shipment):
            _load(message)
            return pickle.dumps(None)
        function, token, argument = message
        return pickle.dumps(function(_steps[token], argument))
    except UsageError as error:
        return pickle.dumps(UsageError(str(error)))
    except OSError as error:
        return pickle.dumps(run_failure(error))
    except DiskFull as error:
        return pickle.dumps(DiskFull(str(error)))
    except RunFailed as error:
        return pickle.dumps(RunFailed(str(error)))
    except MemoryError:
        return pickle.dumps(RunFailed("out of memory; try fewer workers"))
    except BaseException:
        return pickle.dumps(RunFailed(f"unexpected error\n{traceback.format_exc()}"))


def _serve(descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        while True:
            connection.send_bytes(_answer(connection.recv_bytes()))
    except (EOFError, OSError):
        os._exit(0)
    except BaseException:
        os._exit(1)


def _die_with_parent() -> None:
    """Standard input is a pipe that the parent never writes to, so it ends just when the parent does."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(0)


def main(descriptors: list[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group; the parent decides.
    faulthandler.enable()
    threading.Thread(target=_die_with_parent, daemon=True).start()
    for descriptor in descriptors[1:]:
        threading.Thread(target=_serve, args=[descriptor], daemon=True).start()
    _serve(descriptors[0])


if __name__ == "__main__":
    main([int(argument) for argument in sys.argv[1:]])
