"""Keeping a dataset current unattended: a schedule, the job that plans and launches a backfill, and then splits."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import dagster as dg
from pydantic import Field

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.files import printable
from robo_assets.engine.planning.options import Options
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.state.locks import Lock
from robo_assets.orchestration import internals
from robo_assets.orchestration.due import SPLITS_DUE_TAG, find_due, splits_owed
from robo_assets.orchestration.looking import Look
from robo_assets.orchestration.missing_out import require_out
from robo_assets.orchestration.partitions import (
    OUTCOME_TAG,
    UNFINISHED,
    is_in_a_run,
    key_of,
    partition_of,
    register,
    splits_key,
)
from robo_assets.orchestration.session import RESOURCE, LoggedProgress
from robo_assets.orchestration.snapshots import SNAPSHOT_TAG, postpone_snapshot
from robo_assets.orchestration.waiting import A_BACKFILL_BY_HAND, A_PLAN, FOLLOWS_TAG, WAITING
from robo_assets.project import Project

BACKFILL_TAG = "robo_assets/launched_backfill"
_AUTOMATION_TAGS = ("dagster/schedule_name", "dagster/sensor_name")
_HANDED_ON = (*_AUTOMATION_TAGS, SNAPSHOT_TAG, FOLLOWS_TAG)
# These runs are short, and must not queue behind the hundreds of runs of a backfill.
_GO_FIRST = {"dagster/priority": "1"}


class PlanConfig(dg.Config):
    partitions: list[str] = Field([], description="Look only at these partitions. Empty means all.")
    replace: bool = Field(False, description="Redo costly or adopted outputs whose settings have changed.")
    adopt: bool = Field(False, description="Check files in `out` that no build wrote, and keep the sound ones.")


def planning_job(
    dataset: AnyDataset,
    upstream: Sequence[AnyDataset],
    assets: Sequence[dg.AssetsDefinition],
    resource: dg.ResourceDefinition,
) -> dg.JobDefinition:
    """`assets` are the partitioned ones. Planning may take minutes, which a tick of a schedule does not have."""

    @dg.op(name=f"{dataset.name}_plan", required_resource_keys={RESOURCE})
    def plan(context: dg.OpExecutionContext, config: PlanConfig) -> None:
        instance, flags = context.instance, {"replace": config.replace, "adopt": config.adopt}
        options = Options(replace=config.replace, adopt=config.adopt)
        only = list(map(partition_of, config.partitions))
        with getattr(context.resources, RESOURCE).of(dataset) as session, ExitStack() as stack:
            if any(tag in context.run.tags for tag in _AUTOMATION_TAGS):
                require_out(instance, dataset)
            # One planner at a time, or two could each find the same work unclaimed.
            stack.enter_context(Lock(dataset.layout.locks / "@planning"))
            build, progress = session.build, LoggedProgress(context, session)
            make_plan = partial(build.plan, options, steps=None, progress=progress)
            due = find_due(instance, build.dataset, upstream, make_plan, build.current_splits, only)
            tags = {OUTCOME_TAG: due.outcome(), FOLLOWS_TAG: A_PLAN}
            tags |= {SPLITS_DUE_TAG: dataset.name} if due.only_splits or due.only_snapshot else {}
            tags |= {} if only else {SNAPSHOT_TAG: "true"}
            if due.is_under_way and not only:
                postpone_snapshot(instance, dataset)
            if due.partitions:
                register(instance, dataset, due.partitions)
                tags[BACKFILL_TAG] = internals.launch_backfill(
                    instance,
                    assets,
                    list(map(key_of, due.partitions)),
                    f"Missing and stale partitions of {dataset.name}",
                    {name: value for name, value in {**context.run.tags, **tags}.items() if name in _HANDED_ON},
                    {"ops": {each.op.name: {"config": flags} for each in assets}} if any(flags.values()) else None,
                )
            instance.add_run_tags(context.run_id, tags)
        for warning in (*due.warnings, *due.skips()):
            context.log.warning(printable(with_urls(warning)))
        context.log.info(due.outcome())
        if due.obstacles and not due.partitions:
            remedy = f"To allow that, launch this job with `replace: true` or `adopt: true` under {dataset.name}_plan"
            raise dg.Failure(printable(with_urls("\n".join([*due.obstacles, remedy]))), allow_retries=False)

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
    return dg.RunRequest(run_config={"ops": {f"{dataset.name}_plan": {"config": {"partitions": list(keys)}}}})


def is_planning(instance: dg.DagsterInstance, dataset: AnyDataset) -> bool:
    return bool(instance.get_runs(dg.RunsFilter(job_name=f"{dataset.name}_backfill", statuses=UNFINISHED), limit=1))


def backfill_schedule(
    dataset: AnyDataset, upstream: Sequence[AnyDataset], job: dg.JobDefinition
) -> dg.ScheduleDefinition:
    settings = dataset.settings

    def tick(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        if is_planning(context.instance, dataset):
            return dg.SkipReason("The last run is still planning.")
        # A run has the time for a long plan, and shows an error as a failure.
        with suppress(UsageError, RunFailed), environment_errors():
            require_out(context.instance, dataset)
            fresh = dataset.fresh()
            look = Look(fresh)
            due = find_due(context.instance, fresh, upstream, look.whole_plan, look.current_splits)
            if not (due.partitions or due.only_splits or due.only_snapshot or due.obstacles):
                if due.is_under_way:
                    postpone_snapshot(context.instance, dataset)
                return dg.SkipReason(printable("\n".join(due.skips()) or f"Nothing to do: {due.idle_because}."))
        return dg.RunRequest()

    try:
        return dg.ScheduleDefinition(
            name=f"{dataset.name}_schedule",
            description=f"Backfills whatever is missing or stale in {dataset.name}, and then runs its splits.",
            job=job,
            execution_fn=tick,
            cron_schedule=settings.schedule,
            execution_timezone=settings.schedule_timezone,
            default_status=dg.DefaultScheduleStatus["RUNNING" if settings.schedule_enabled else "STOPPED"],
        )
    except dg.DagsterInvalidDefinitionError as error:
        raise UsageError(f"[datasets.{dataset.name}]: {error}") from None


def splits_sensor(project: Project, planning: Sequence[dg.JobDefinition]) -> dg.SensorDefinition:
    """Splits are no part of the backfill, since one failed partition would hold them back."""
    datasets, description = project.datasets.values(), "Writes the manifest of what is built so far."
    jobs = [
        dg.define_asset_job(f"{each.name}_splits", [splits_key(each)], description=description) for each in datasets
    ]

    def requests(instance: dg.DagsterInstance) -> Iterator[dg.RunRequest]:
        lately = datetime.now(UTC) - timedelta(hours=1)
        for dataset in datasets:
            run_id = None if is_in_a_run(instance, splits_key(dataset)) else splits_owed(instance, dataset)
            if run_id:
                run = instance.get_run_by_id(run_id)
                handed_on = {name: run.tags[name] for name in (SNAPSHOT_TAG, FOLLOWS_TAG) if run and name in run.tags}
                tags = _GO_FIRST | {FOLLOWS_TAG: A_BACKFILL_BY_HAND} | handed_on
                yield dg.RunRequest(run_id, job_name=f"{dataset.name}_splits", tags=tags)
            for each in project.upstream(dataset):
                ended = dg.RunsFilter(None, f"{each.name}_splits", [dg.DagsterRunStatus.SUCCESS], updated_after=lately)
                for run in instance.get_runs(ended, limit=1):
                    if run.tags.get(OUTCOME_TAG) != WAITING:
                        yield dg.RunRequest(f"{run.run_id}/{dataset.name}", job_name=f"{dataset.name}_backfill")

    @dg.sensor(jobs=[*jobs, *planning], minimum_interval_seconds=10, default_status=dg.DefaultSensorStatus.RUNNING)
    def splits_after_backfills(context: dg.SensorEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        """Runs a dataset's splits when its backfill has ended, even with failures, and then its readers."""
        return list(requests(context.instance)) or dg.SkipReason("No backfill has ended since the last splits.")

    return splits_after_backfills
