"""Assembles a project's assets, checks and automation."""

from os import PathLike
from pathlib import Path

import dagster as dg

from robo_assets.orchestration.assets import dataset_assets
from robo_assets.orchestration.backfills import backfill_schedule, planning_job, splits_sensor
from robo_assets.orchestration.discovery import discovery_sensor
from robo_assets.orchestration.executor import EXECUTOR
from robo_assets.orchestration.recovery import robo_assets_recovery
from robo_assets.orchestration.session import compute_resource
from robo_assets.orchestration.snapshots import snapshot_assets
from robo_assets.orchestration.watch import watch_sensor
from robo_assets.project import Project, find_settings_file, load_project

_DEMO_SETTINGS = Path("demo/robo_assets.toml")
_GETTING_STARTED = """\
No datasets yet: run `robo-assets demo` or `robo-assets init`.

- To look around, run `robo-assets demo` in the folder where Dagster was started. It makes sample data of every kind.
- For your own data, run `robo-assets init RAW_FOLDER` there. It writes `robo_assets.toml`.

Then press **Reload definitions**. For a settings file elsewhere, start Dagster with `ROBO_ASSETS_CONFIG` set to it.
"""


def build_definitions(settings_file: str | PathLike[str]) -> dg.Definitions:
    """The assets, checks and automation of every dataset in a settings file, for a team's own code location."""
    return project_definitions(load_project(Path(settings_file)))


def default_settings_file() -> Path | None:
    """The one that the commands would use, else that of a demo in the working directory."""
    return find_settings_file() or (_DEMO_SETTINGS if _DEMO_SETTINGS.is_file() else None)


def default_definitions() -> dg.Definitions:
    """Those of `default_settings_file`, or a note on how to get one."""
    file = default_settings_file()
    if file:
        return build_definitions(file)
    return dg.Definitions([dg.AssetSpec("getting_started", description=_GETTING_STARTED)])


def project_definitions(project: Project, with_executor: bool = True) -> dg.Definitions:
    """Touches no data, so it loads even while a disk is not mounted."""
    resource, parts, jobs = compute_resource(project.compute), [], []
    for dataset in project.datasets.values():
        upstream = project.upstream(dataset)
        assets = dataset_assets(dataset, project.compute, resource, upstream)
        planning = planning_job(dataset, upstream, assets[:-1], resource)
        jobs.append(planning)
        schedules = [backfill_schedule(dataset, upstream, planning)]
        own_sensors = [discovery_sensor(dataset, planning), watch_sensor(dataset)]
        parts.append(dg.Definitions([*assets, *snapshot_assets(dataset)], schedules, own_sensors))
    sensors, executor = [splits_sensor(project, jobs), robo_assets_recovery], EXECUTOR if with_executor else None
    return dg.Definitions.merge(*parts, dg.Definitions(jobs=jobs, sensors=sensors, executor=executor))
