"""`robo-assets build`: one Dagster run in this process, over the partitions that need it."""

from collections.abc import Sequence
from uuid import uuid4

import dagster as dg

from robo_assets.card import ensure_card
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.partition_lock import sweep_staging
from robo_assets.engine.workers.crew import Workers
from robo_assets.orchestration.assets import dataset_assets
from robo_assets.orchestration.instance import database_errors, instance_home, open_instance
from robo_assets.orchestration.partitions import COMMAND_LINE_TAG, not_shown_as_built, partitioned_assets, register
from robo_assets.orchestration.recovery import end_dead_runs, mark_alive
from robo_assets.orchestration.session import Session, Site
from robo_assets.orchestration.specs import splits_key
from robo_assets.orchestration.splits import standing_splits
from robo_assets.project import Project

_QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}


@environment_errors()
def run_build(
    project: Project,
    plan: DatasetReport,
    *,
    steps: Sequence[str] | None,
    options: Options,
    progress: Progress,
    throwaway: bool = False,
) -> DatasetReport:
    """Carries out a plan from `preflight`, and returns it with what was done. It prints nothing.

    `steps` names assets, or is None for all. `throwaway` records the run nowhere, and builds no splits.
    """
    dataset = project.datasets[plan.name]
    assets = [key for key in partitioned_assets(dataset) if steps is None or key.path[-1] in steps]
    chosen = list(plan.partitions)
    home = instance_home(project.folder)
    with (
        database_errors(home),
        dg.DagsterInstance.ephemeral() if throwaway else open_instance(home) as instance,
        Workers(project.compute) as workers,
    ):
        end_dead_runs(instance)
        register(instance, dataset, chosen)
        due = set(plan.partitions_with_work())
        if not throwaway:
            due |= not_shown_as_built(instance, dataset, assets, chosen)
        partitions = [partition for partition in chosen if partition in due]
        session = Session(dataset, workers, options, partitions, plan, progress, is_command_line=True)
        selection = assets if partitions else []
        wants_splits = not throwaway and (steps is None or SPLITS_STEP in steps)
        if wants_splits and (selection or not _keep_splits(instance, session)):
            selection.append(splits_key(dataset))
        if selection:
            _execute(instance, Site(dataset, project.compute, session), selection)
    plan.warnings += plan.splits.warnings() if plan.splits else []
    return plan


def _keep_splits(instance: dg.DagsterInstance, session: Session) -> bool:
    """Reports splits that need nothing, without the cost of a run. False if they need one."""
    dataset = session.dataset
    if session.options.force or (report := standing_splits(instance, dataset)) is None:
        return False
    sweep_staging(dataset.layout)
    ensure_card(dataset, session.workers, report)
    session.report.splits = report
    return True


def _execute(instance: dg.DagsterInstance, site: Site, selection: Sequence[dg.AssetKey]) -> None:
    name = f"{site.dataset.name}_build"
    job = dg.define_asset_job(name, selection)
    definitions = dg.Definitions(dataset_assets(site), jobs=[job])
    run_id = str(uuid4())
    tags = {COMMAND_LINE_TAG: site.dataset.name, "dagster/max_retries": "0"}
    alive = mark_alive(instance, run_id)
    try:
        definitions.resolve_job_def(name).execute_in_process(_QUIET, instance=instance, run_id=run_id, tags=tags)
    except dg.Failure as failure:
        if isinstance(failure.__cause__, UsageError | RunFailed):
            raise failure.__cause__ from None
        raise
    except dg.DagsterExecutionInterruptedError:
        raise KeyboardInterrupt from None
    finally:
        alive.release()
        end_dead_runs(instance)
