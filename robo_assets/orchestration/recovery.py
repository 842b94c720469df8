"""Ends the runs that a crash or a reboot left marked as running. Dagster's default launcher cannot tell.

A run's process holds a lock for as long as it lives, so a lock that can be taken belongs to a process that is gone.
"""

import socket
import time
from pathlib import Path

import dagster as dg

from robo_assets.engine.errors import first_few
from robo_assets.engine.files import list_folder
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.state.locks import Lock

# A run that was killed on another host stays marked as running, and must not hold others off for ever.
_LONGEST_SILENCE_SECONDS = 2 * 3600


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
                instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)
                is_cancelled = run.status is dg.DagsterRunStatus.CANCELING
                end = instance.report_run_canceled if is_cancelled else instance.report_run_failed
                end(run, f"The run's process on {socket.gethostname()} is gone.")
                ended.append(run.run_id)
            lock.path.unlink(missing_ok=True)
        finally:
            lock.release()
    return ended


def is_going_on(instance: dg.DagsterInstance, run_id: str) -> bool:
    """Whether a run is unfinished and has been heard of lately."""
    run = instance.get_run_record_by_id(run_id)
    if run is None or run.dagster_run.is_finished:
        return False
    last = instance.get_records_for_run(run_id, limit=1, ascending=False).records
    return time.time() - (last[0].timestamp if last else run.create_timestamp.timestamp()) < _LONGEST_SILENCE_SECONDS


def _folder(instance: dg.DagsterInstance) -> Path:
    # By host: on some network mounts another host's lock looks free.
    return Path(instance.root_directory) / "live_runs" / file_name(socket.gethostname())


@dg.sensor(minimum_interval_seconds=20, default_status=dg.DefaultSensorStatus.RUNNING)
def robo_assets_recovery(context: dg.SensorEvaluationContext) -> dg.SkipReason:
    """Fails runs whose process on this host is gone, so that their GPU slots are freed and they are retried."""
    ended = end_dead_runs(context.instance)
    return dg.SkipReason(f"Ended the dead runs {first_few(ended)}." if ended else "No run has lost its process.")
