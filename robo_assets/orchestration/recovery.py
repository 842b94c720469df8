"""Ends the runs that a crash or a reboot left marked as running. Dagster's default launcher cannot tell.

A run's process holds a lock for as long as it lives, so a lock that can be taken belongs to a process that is gone.
"""

import socket
from pathlib import Path

import dagster as dg

from robo_assets.engine.files import list_folder
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration import internals


def mark_alive(instance: dg.DagsterInstance, run_id: str) -> Lock:
    """Vouches for a run until the lock is released or this process ends."""
    # Taken under a hidden name, so that nobody finds it unlocked.
    lock = Lock(_folder(instance) / f".{run_id}")
    lock.try_acquire()
    lock.path.rename(lock.path.with_name(run_id))
    return lock


def end_dead_runs(instance: dg.DagsterInstance) -> list[str]:
    """Fails this host's dead runs and frees their pool slots. The daemon then retries them. Returns their ids."""
    ended = []
    for entry in list_folder(_folder(instance)):
        lock = Lock(Path(entry))
        if not lock.try_acquire():
            continue
        try:
            run = instance.get_run_by_id(entry.name)
            if run is not None and not run.is_finished:
                internals.end_run(instance, run, f"The run's process on {socket.gethostname()} is gone.")
                ended.append(run.run_id)
            lock.path.unlink(missing_ok=True)
        finally:
            lock.release()
    return ended


def _folder(instance: dg.DagsterInstance) -> Path:
    # By host: on some network mounts another host's lock looks free.
    return internals.local_folder(instance) / "live_runs" / file_name(socket.gethostname())


@dg.sensor(minimum_interval_seconds=20, default_status=dg.DefaultSensorStatus.RUNNING)
def robo_assets_recovery(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails runs whose process on this host is gone, so that their GPU slots are freed and they are retried."""
    ended = end_dead_runs(context.instance)
    return dg.SkipReason(f"Ended the dead runs {', '.join(ended)}." if ended else "No run has lost its process.")
