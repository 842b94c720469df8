"""The page that `ui` opens on: how each dataset stands, and what to press. It reads Dagster's database, and no data.

Dagster's own first pages count what was ever built, so they show a stale dataset as green.
"""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path
from urllib.parse import urlencode

import dagster as dg
import jinja2
import yaml

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.files import printable
from robo_assets.episodes.quality import MEASURES_STEP
from robo_assets.orchestration import checks
from robo_assets.orchestration.backfills import is_planning
from robo_assets.orchestration.partitions import is_busy, partitioned_assets, splits_key
from robo_assets.orchestration.watch import Watched, settings_hash

# As in the checkout's workspace.yaml. Schedules' switches and runs' retries are tied to this name.
LOCATION = "robo_assets"
_LONGEST_TRUST_SECONDS = 600
_RELOAD = ("Reload definitions", "/deployment/locations")
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


class State(Enum):
    """Those that need a person come first."""

    STUCK = "Stuck"
    FAILING = "Failing"
    STALE = "Out of date"
    UNBUILT = "Not built"
    BUILDING = "Building"
    UNCHECKED = "Not checked yet"
    CURRENT = "Current"


@dataclass
class Problem:
    subject: str
    text: str
    link: str
    """A path in Dagster."""
    is_failure: bool = True


@dataclass
class Standing:
    dataset: AnyDataset
    state: State
    summary: str
    action: tuple[str, str] | None = None
    """What to press, and its path in Dagster."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    has_splits: bool = False

    @property
    def is_reviewable(self) -> bool:
        return any(step.name == MEASURES_STEP for step in self.dataset.steps())


def overview_page(standings: list[Standing], dagster_url: str, error: str = "") -> str:
    ranked = sorted(standings, key=lambda standing: list(State).index(standing.state))
    template = _TEMPLATES.get_template("overview.html")
    return printable(template.render(standings=ranked, dagster=dagster_url, location=LOCATION, error=error))


def standing_of(instance: dg.DagsterInstance, dataset: AnyDataset, since: float = 0) -> Standing:
    """What the watch found before `since`, when the UI started, is not trusted."""
    watched = Watched.read(instance, dataset)
    latest = instance.get_latest_materialization_event(splits_key(dataset))
    standing = _without_a_verdict(instance, dataset, watched, since) or _verdict(instance, dataset, watched)
    standing.has_splits = latest is not None
    if standing.state is State.CURRENT and latest and latest.asset_materialization:
        samples = latest.asset_materialization.metadata["dagster/row_count"].value
        standing.summary = f"{samples:,} samples. {standing.summary}"
    return standing


def _without_a_verdict(
    instance: dg.DagsterInstance, dataset: AnyDataset, watched: Watched, since: float
) -> Standing | None:
    if is_planning(instance, dataset) or is_busy(instance, dataset):
        return Standing(dataset, State.BUILDING, "A run or a backfill is at work on it.", ("See the runs", "/runs"))
    if watched.settings != settings_hash(dataset) and watched.checked_at > since:
        summary = "Dagster has yet to check it with the settings as they are now. After an edit, reload them."
        return Standing(dataset, State.UNCHECKED, summary, _RELOAD)
    if watched.checked_at < max(since, time.time() - _LONGEST_TRUST_SECONDS):
        return _unchecked(dataset)
    if watched.is_out_missing:
        return Standing(dataset, State.STUCK, _sentence(watched.obstacle), _build(dataset, "Build it all again"))
    if watched.obstacle:
        summary = f"{_sentence(watched.obstacle)} If that takes an edit of the settings, reload them afterwards."
        return Standing(dataset, State.STUCK, summary, _RELOAD)
    return None


def _unchecked(dataset: AnyDataset) -> Standing:
    summary = f"The sensor {dataset.name}_watch checks it within two minutes, if it is switched on."
    sensor = f"/locations/{LOCATION}/sensors/{dataset.name}_watch"
    return Standing(dataset, State.UNCHECKED, summary, ("See the sensor", sensor))


def _verdict(instance: dg.DagsterInstance, dataset: AnyDataset, watched: Watched) -> Standing:
    specs = [spec for step in dataset.steps() for spec in checks.step_specs(dataset, step)]
    keys = [spec.key for spec in (*specs, *checks.splits_specs(dataset))]
    results = checks.latest_evaluations(instance, keys)
    if any(key.name == checks.UP_TO_DATE and key not in results for key in keys):  # A run has broken off.
        return _unchecked(dataset)
    problems = [*_failed_runs(instance, dataset, watched.failed), *_failed_checks(dataset, results)]
    standing = Standing(dataset, State.CURRENT, "A build would change nothing.", None, problems, watched.warnings)
    has_work = any(not problem.is_failure for problem in problems)
    if has_work and not instance.get_latest_materialization_event(partitioned_assets(dataset)[1]):
        standing.state, standing.summary = State.UNBUILT, "Nothing has been built yet."
        standing.action = _build(dataset, "Build it", watched.flags)
    elif has_work:
        standing.state, standing.summary = State.STALE, "A build would change it."
        label = "Build, and replace the files named below" if watched.flags else "Build what is missing or stale"
        standing.action = _build(dataset, label, watched.flags)
    failure = next((problem for problem in problems if problem.is_failure), None)
    if failure:
        standing.state = State.FAILING
        standing.action = standing.action or ("See what failed", failure.link)
    return standing


def _failed_runs(instance: dg.DagsterInstance, dataset: AnyDataset, failed: list[str]) -> Iterator[Problem]:
    if failed:
        text = f"the last run failed in {counted(len(failed), 'partitions')}: {first_few(failed)}"
        yield Problem("runs", text, "/runs?q[]=status:FAILURE")
    splits = instance.get_latest_planned_materialization_info(splits_key(dataset))
    run = instance.get_run_by_id(splits.run_id) if splits else None
    if run and run.is_failure and not failed:
        yield Problem("splits", _cause(instance, run.run_id), f"/runs/{run.run_id}")


def _cause(instance: dg.DagsterInstance, run_id: str) -> str:
    for entry in instance.all_logs(run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        failure = entry.get_dagster_event().step_failure_data.user_failure_data
        if failure and failure.description:
            return f"the last run failed: {failure.description}"
    return "the last run failed"


def _failed_checks(dataset: AnyDataset, results: dict[dg.AssetCheckKey, dg.AssetCheckEvaluation]) -> Iterator[Problem]:
    splits = results.get(dg.AssetCheckKey(splits_key(dataset), checks.UP_TO_DATE))
    are_splits_due = splits is None or not splits.passed
    for key, result in results.items():
        is_about_work = key.name == checks.UP_TO_DATE
        if result.passed:
            continue
        if not is_about_work and key.asset_key == splits_key(dataset) and are_splits_due:
            continue  # It is of a manifest that is about to be replaced.
        subject = key.asset_key.path[-1] if is_about_work else f"{key.asset_key.path[-1]}, {key.name}"
        link = f"/assets/{key.asset_key.to_user_string()}?view=checks&checkDetail={key.name}"
        yield Problem(subject, str(result.metadata["problem"].value), link, is_failure=not is_about_work)


def _build(dataset: AnyDataset, label: str, flags: set[str] | None = None) -> tuple[str, str]:
    """It opens the job's Launchpad, with the config that the job needs."""
    config = {"ops": {f"{dataset.name}_plan": {"config": dict.fromkeys(flags, True)}}} if flags else {}
    query = urlencode({"config": yaml.safe_dump(config)})
    return label, f"/locations/{LOCATION}/jobs/{dataset.name}_backfill/playground/setup?{query}"


def _sentence(text: str) -> str:
    start = text[:1].upper() if text.startswith("the ") else text[:1]
    return start + text[1:] + ("" if text.endswith((".", "?")) else ".")
