"""Keeping a dataset current unattended: a schedule, the job that plans and launches a backfill, and then splits."""

from collections.abc import Sequence

import dagster as dg
from pydantic import Field

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import printable
from robo_assets.engine.running.build import Build
from robo_assets.engine.state.ledger import recorded_partitions
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration import internals
from robo_assets.orchestration.due import BUSY, Due, find_due
from robo_assets.orchestration.partitions import (
    UNFINISHED,
    is_in_a_run,
    key_of,
    partition_of,
    register,
    splits_key,
    standing_splits,
)
from robo_assets.orchestration.session import RESOURCE

OUTCOME_TAG = "outcome"
"""On a planning run: what it launched, or why nothing."""
BACKFILL_TAG = "robo_assets/launched_backfill"
# On a planning run: the job that is to follow its backfill, until that has been seen to.
_THEN_TAG = "robo_assets/then"
_PLANNED_BY_TAG = "robo_assets/planned_by"
_SCHEDULE_TAG, _SENSOR_TAG = "dagster/schedule_name", "dagster/sensor_name"
# These runs are short, and must not queue behind the hundreds of runs of a backfill.
_GO_FIRST = {"dagster/priority": "1"}


class PlanConfig(dg.Config):
    partitions: list[str] = Field([], description="Look only at these partitions. Empty means all.")


def planning_job(
    dataset: AnyDataset, assets: Sequence[dg.AssetsDefinition], resource: dg.ResourceDefinition
) -> dg.JobDefinition:
    """`assets` are the partitioned ones. Planning may take minutes, which a tick of a schedule does not have."""

    @dg.op(name=_planning_op(dataset), required_resource_keys={RESOURCE})
    def plan(context: dg.OpExecutionContext, config: PlanConfig) -> None:
        # One planner at a time, or two could each find the same work unclaimed.
        with getattr(context.resources, RESOURCE).of(dataset) as session, Lock(dataset.layout.locks / "@planning"):
            due = find_due(context.instance, session.build, [partition_of(key) for key in config.partitions])
            tags = _launch(context, session.build, assets, due)
        skips = (f"Skipped {_count(left)}, such as {left[0]}: {reason}" for reason, left in due.skipped.items())
        for warning in (*due.warnings, *skips):
            context.log.warning(printable(warning))
        context.log.info(tags[OUTCOME_TAG])
        context.instance.add_run_tags(context.run_id, tags)

    @dg.job(
        name=f"{dataset.name}_backfill",
        description=f"Launches a backfill of the missing and stale partitions of {dataset.name}. Its splits follow.",
        run_tags=_GO_FIRST,
        resource_defs={RESOURCE: resource},
    )
    def backfill() -> None:
        plan()

    return backfill


def planning_request(dataset: AnyDataset, keys: Sequence[str]) -> dg.RunRequest:
    return dg.RunRequest(run_config=dg.RunConfig({_planning_op(dataset): PlanConfig(partitions=list(keys))}))


def _launch(
    context: dg.OpExecutionContext, build: Build, assets: Sequence[dg.AssetsDefinition], due: Due
) -> dict[str, str]:
    """Returns the tags that record the outcome."""
    instance, dataset = context.instance, build.dataset
    left = [partition for partitions in due.skipped.values() for partition in partitions]
    rest = f"; skipped {_count(left)}, see the log" if left else ""
    then_splits = {_THEN_TAG: _splits_job_name(dataset)}
    if due.partitions:
        register(instance, dataset, due.partitions)
        keys = [key_of(partition) for partition in due.partitions]
        launched_by = {
            name: context.run.tags[name] for name in (_SCHEDULE_TAG, _SENSOR_TAG) if name in context.run.tags
        }
        title = f"Missing and stale partitions of {dataset.name}"
        backfill = internals.launch_backfill(instance, assets, keys, title, launched_by)
        return {OUTCOME_TAG: f"backfill of {_count(keys)}{rest}", BACKFILL_TAG: backfill, **then_splits}
    is_started = bool(recorded_partitions(dataset.layout, dataset.steps()[0].name))
    if is_started and BUSY not in due.skipped:
        # In the order in which splits pass through these states, so that they cannot slip between two questions.
        if instance.get_runs(dg.RunsFilter(tags=then_splits), limit=1) or is_in_a_run(instance, splits_key(dataset)):
            return {OUTCOME_TAG: f"skipped: the splits are already on their way{rest}"}
        if standing_splits(instance, build) is None:
            return {OUTCOME_TAG: f"only the splits are due{rest}", **then_splits}
    return {OUTCOME_TAG: f"nothing launched{rest}" if left else "skipped: everything is current"}


def backfill_schedule(dataset: AnyDataset, job: dg.JobDefinition) -> dg.ScheduleDefinition:
    settings, name = dataset.settings, f"{dataset.name}_schedule"

    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        planning = dg.RunsFilter(job_name=job.name, statuses=UNFINISHED, tags={_SCHEDULE_TAG: name})
        if context.instance.get_runs(planning, limit=1):
            return dg.SkipReason("The last tick's run is still planning.")
        return dg.RunRequest()

    try:
        return dg.ScheduleDefinition(
            name=name,
            description=f"Backfills whatever is missing or stale in {dataset.name}, and then runs its splits.",
            job=job,
            execution_fn=tick,
            cron_schedule=settings.schedule,
            execution_timezone=settings.schedule_timezone,
            default_status=dg.DefaultScheduleStatus["RUNNING" if settings.schedule_enabled else "STOPPED"],
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise UsageError(f"[datasets.{dataset.name}]: {error}") from None


def splits_sensor(datasets: Sequence[AnyDataset]) -> dg.SensorDefinition:
    """Splits are no part of the backfill, since one failed partition would hold them back."""
    description = "Writes the manifest of what is built so far."
    jobs = [
        dg.define_asset_job(_splits_job_name(each), [splits_key(each)], description=description) for each in datasets
    ]

    @dg.sensor(jobs=jobs, minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
    def splits_after_backfills(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Runs a dataset's splits when its automatic backfill has ended, even if some partitions failed."""
        instance, requests = context.instance, dict[str, dg.RunRequest]()
        for run in instance.get_runs(dg.RunsFilter(tags={_THEN_TAG: [job.name for job in jobs]})):
            job, backfill, tags = run.tags[_THEN_TAG], run.tags.get(BACKFILL_TAG), {_PLANNED_BY_TAG: run.run_id}
            state = internals.backfill_state(instance, backfill) if backfill else "finished"
            if state == "active":
                continue
            if state == "cancelled" or job in requests or instance.get_runs(dg.RunsFilter(tags=tags), limit=1):
                instance.add_run_tags(run.run_id, {_THEN_TAG: "done"})
            else:
                requests[job] = dg.RunRequest(job_name=job, tags=tags | _GO_FIRST)
        return list(requests.values()) or dg.SkipReason("No backfill has ended since the last splits.")

    return splits_after_backfills


def _planning_op(dataset: AnyDataset) -> str:
    return f"{dataset.name}_plan"


def _splits_job_name(dataset: AnyDataset) -> str:
    return f"{dataset.name}_splits"


def _count(partitions: Sequence[str]) -> str:
    return f"{len(partitions):,} partition{'' if len(partitions) == 1 else 's'}"
