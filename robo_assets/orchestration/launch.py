"""Builds from the command line: a Dagster run in this process, over the partitions that need it."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from itertools import takewhile
from pathlib import Path
from uuid import uuid4

import dagster as dg

from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.planning.waves import waves
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.orchestration import checks, internals
from robo_assets.orchestration.assets import PARTITIONS_PER_RUN, dataset_assets
from robo_assets.orchestration.executor import wait_for_slot
from robo_assets.orchestration.home import instance_home
from robo_assets.orchestration.instance import open_instance, why_unwritable
from robo_assets.orchestration.partitions import (
    COMMAND_LINE_TAG,
    key_of,
    not_shown_as_built,
    partitioned_assets,
    register,
    shows_splits,
    splits_key,
)
from robo_assets.orchestration.recovery import end_dead_runs, mark_alive
from robo_assets.orchestration.session import Session, compute_resource
from robo_assets.pages.card import ensure_card

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@contextmanager
def recording(folder: Path | None, report: DatasetReport) -> Iterator[dg.DagsterInstance]:
    """The instance of the project in `folder`. With no folder, one that keeps nothing."""
    with environment_errors():
        home = folder and instance_home(folder)
        obstacle = home and why_unwritable(home)
        if obstacle:
            report.warnings.append(f"this build does not show in the UI: {obstacle}")
        with open_instance(home) if home and not obstacle else dg.DagsterInstance.ephemeral() as instance:
            yield instance


def run_build(
    instance: dg.DagsterInstance,
    session: Session,
    options: Options,
    steps: Sequence[str] | None = None,
    is_shard: bool = False,
    checked: bool = True,
) -> DatasetReport:
    """Carries out the plan in `session.report`, and returns it with what was done. It prints nothing.

    `steps` names assets, or is None for all. Splits that a step has withdrawn follow in any case, except in a shard.
    """
    dataset, plan = session.build.dataset, session.report
    assets = [key for key in partitioned_assets(dataset) if steps is None or key.path[-1] in steps]
    chosen, due = list(plan.partitions), set(plan.partitions_with_work())
    register(instance, dataset, chosen)
    if instance.is_persistent:
        end_dead_runs(instance)
        due |= not_shown_as_built(instance, dataset, assets, chosen)
    session.partitions = [partition for partition in chosen if partition in due]
    selection = assets if session.partitions else []
    wants_splits = steps is None or SPLITS_STEP in steps
    kept = session.build.current_splits() if wants_splits and not (selection or options.force) else None
    if kept and shows_splits(instance, dataset, kept):
        plan.splits = kept  # They need nothing, which is not worth the cost of a run.
        if session.draws:
            ensure_card(dataset, session.build.workers, kept)
    elif selection or wants_splits:
        compute, note = session.build.workers.compute, session.progress.note
        *earlier, last = waves(dataset, session.partitions if selection else [], options, compute, note)
        for wave in earlier:
            session.partitions = wave
            _execute(instance, session, options, selection, checked)
        session.partitions = last
        keys = [*selection, splits_key(dataset)] if wants_splits else selection
        _execute(instance, session, options, keys, checked)
        while selection:
            # A copy that was not encoded stands in for an original that this run has removed or rejected.
            session.partitions = sorted(session.build.planner.partitions_wanted_again().intersection(chosen))
            if not session.partitions:
                break
            _execute(instance, session, options, keys, checked)
    if not is_shard and any(step.withdrawn[SPLITS_STEP] for step in plan.steps.values()) and not last_splits(dataset):
        _execute(instance, session, options, [splits_key(dataset)], checked)
    plan.warnings += plan.splits.warnings() if plan.splits else []
    plan.failed_checks = checks.failed_checks(
        instance, dataset, [*assets, *([splits_key(dataset)] if plan.splits else [])], chosen
    )
    return plan


def _execute(
    instance: dg.DagsterInstance, session: Session, options: Options, keys: Sequence[dg.AssetKey], checked: bool
) -> None:
    dataset, compute, run_id = session.build.dataset, session.build.workers.compute, str(uuid4())
    selection = dg.AssetSelection.assets(*keys)
    job = dg.define_asset_job(f"{dataset.name}_build", selection if checked else selection.without_checks())
    assets = dataset_assets(dataset, compute, compute_resource(compute, session))
    flags = {"config": asdict(options) | {"items": sorted(options.items or ())}}
    config = _QUIET | {"ops": {key.to_python_identifier(): flags for key in keys}}
    tags = {COMMAND_LINE_TAG: dataset.name, "dagster/max_retries": "0"}
    if session.partitions and keys != [splits_key(dataset)]:
        tags |= _first_range(instance, dataset.name, session.partitions)
    with ExitStack() as afterwards:
        if instance.is_persistent:
            afterwards.callback(end_dead_runs, instance)
            afterwards.callback(mark_alive(instance, run_id).release)
            internals.when_blocked(instance, run_id, partial(wait_for_slot, instance, run_id, session.progress.note))
        try:
            resolved = dg.Definitions(assets, jobs=[job]).resolve_job_def(job.name)
            resolved.execute_in_process(config, instance=instance, run_id=run_id, tags=tags)
        except dg.Failure as failure:
            if isinstance(failure.__cause__, UsageError | RunFailed):
                raise failure.__cause__ from None
            raise
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None


def _first_range(instance: dg.DagsterInstance, name: str, partitions: Sequence[str]) -> dict[str, str]:
    """A run has to declare a range, and each key in it costs an event per asset before any work starts."""
    due, known = set(map(key_of, partitions)), instance.get_dynamic_partitions(name)
    start = next(place for place, key in enumerate(known) if key in due)
    keys = list(takewhile(due.__contains__, known[start:]))[: PARTITIONS_PER_RUN if instance.is_persistent else 1]
    return {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
