"""`convert`: episodes with no settings file. It starts from the settings that are kept with OUT."""

import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from robo_assets.cli import arguments, summary, terminal
from robo_assets.cli.build import build_project
from robo_assets.cli.inspecting import Raw
from robo_assets.engine.errors import UsageError, unknown
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.settings import local_path
from robo_assets.project import Choice, Project, dataset_class, project_of_one
from robo_assets.project.loading import name_after
from robo_assets.project.overrides import Table, without
from robo_assets.project.saved import saved_with
from robo_assets.project.starter import toml_value

if TYPE_CHECKING:
    from robo_assets.cli.conversion_summary import Line

_KIND = "episodes"


def convert(
    scope: arguments.Scope,
    raw: Raw,
    out: Annotated[str, Argument(metavar="OUT", help="The folder for the outputs. The dataset is named after it.")],
    to: Annotated[
        str | None, Option("--to", metavar="OUTPUT", help=f"{arguments.TO_HELP} By default OUT's own, or lerobot.")
    ] = None,
    assignments: arguments.Assignments = None,
    unset: Annotated[
        list[str] | None, Option("--unset", metavar="KEY", help="Drop a setting that is kept with OUT.")
    ] = None,
    workers: arguments.Workers = None,
    as_json: arguments.Json = False,
) -> int:
    """Convert episodes for a trainer. Run again, it keeps its settings and does only what has changed."""
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        typed = [*([f"output={to}"] if to else ()), *(assignments or ())]
        project = conversion_project(raw, out, {}, typed, unset or (), workers)
        report, _ = run_conversion(project, scope, out)
    if as_json:
        terminal.print_json(summary.as_json([report]))
    return summary.exit_status([report])


def run_conversion(project: Project, scope: arguments.Scope, out: str) -> tuple[DatasetReport, list["Line"]]:
    """Builds the project's one dataset. Returns its report, and the summary that it has printed."""
    from robo_assets.cli.conversion_summary import summarise  # It imports the kind, which `--help` does not need.

    lines: list[Line] = []

    def show(dataset: Any, report: DatasetReport) -> None:
        lines.extend(summarise(dataset, report, out))
        for line in lines:
            terminal.say(line.text, line.style)

    (report,) = build_project(project, scope, show)
    return report, lines


def conversion_project(
    raw: str,
    out: str,
    settings: Table,
    assignments: Sequence[str] = (),
    unset: Sequence[str] = (),
    workers: int | None = None,
) -> Project:
    """It starts from the settings that are saved with `out`. In `settings`, None drops one."""
    name, saved = _saved(out)
    known = dataset_class(_KIND).settings_model.model_fields
    for key in (*unset, *settings):
        setting = key.partition(".")[0]
        if setting not in known:
            raise UsageError(f"{'--unset: ' if unset else ''}{unknown('key', setting, known)}")
    # A table that is typed whole takes the place of the saved one, and is not merged into it.
    for key in (*unset, *settings, *(assignment.partition("=")[0].strip() for assignment in assignments)):
        saved = without(saved, key.split("."))
    differing = _differing(saved)
    if differing:
        remedy = "--unset KEY drops one" if not settings else "KEY=None drops one"
        terminal.say(f"Starting from the settings kept with {out}: {differing}. {remedy}.")
    given = {key: value for key, value in settings.items() if value is not None}
    choice = Choice([name], arguments.with_workers(assignments, workers))
    return project_of_one(_KIND, saved | given | {"raw": raw, "out": out}, choice)


def _saved(out: str) -> tuple[str, Table]:
    try:
        saved = saved_with(local_path(out)) if out else None
    except ValueError as error:
        raise UsageError(f"out: {error}") from None
    if saved is None or saved.settings["kind"] != _KIND:
        return name_after(out, _KIND), {}
    settings = {key: value for key, value in saved.settings.items() if key not in ("kind", "raw", "out")}
    return saved.name or name_after(out, _KIND), settings


def _differing(settings: Table) -> str:
    """From the defaults, but for the output, which is always worth saying."""
    fields, shown = dataset_class(_KIND).settings_model.model_fields, []
    for key, value in settings.items():
        default = fields[key].get_default(call_default_factory=True) if key in fields else None
        if value is not None and (key == "output" or default is None or toml_value(value) != toml_value(default)):
            text = toml_value(value)
            shown.append(f"{key}={text if len(text) <= 60 else text[:57] + '...'}")
    return ", ".join(shown)
