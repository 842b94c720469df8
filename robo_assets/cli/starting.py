"""`demo`, `init` and `ui`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from robo_assets.cli import arguments, summary, terminal
from robo_assets.cli.build import run_builds
from robo_assets.cli.terminal import Exit
from robo_assets.engine.errors import UsageError, unknown
from robo_assets.engine.files import cache_folder
from robo_assets.engine.planning.options import Options
from robo_assets.engine.remote.mirror import stand_in
from robo_assets.engine.remote.storage import plain_url
from robo_assets.engine.settings import local_path
from robo_assets.episodes.output_table import OUTPUTS
from robo_assets.pages.card import CARD_FILE
from robo_assets.project import SETTINGS_FILE, find_settings_file, load_project
from robo_assets.project.demo import write_demo
from robo_assets.project.selection import select
from robo_assets.project.starter import Question, write_starter

_ADVICE = {
    "droid": [
        "This is for Ctrl-World. For LeRobot, openpi, GR00T or OpenVLA, add --to lerobot, lerobot_v21 or rlds.",
        'x264_preset = "turbo" encodes far faster, at nearly the same quality.',
    ],
    "rh20t": ["This is for RDT. For LeRobot, openpi, GR00T or OpenVLA, add --to lerobot, lerobot_v21 or rlds."],
}


def demo(folder: Annotated[Path, Argument(metavar="DIR", help="Where the demo goes.")] = Path("demo")) -> int:
    """Write small raw data of every kind, and build it all."""
    terminal.note(f"Writing sample data into {folder}")
    file = write_demo(_absolute(folder))
    project = load_project(file)
    reports = run_builds(project, select(project), Options())
    terminal.say(f"Each dataset has a page with its pictures, at {folder / 'out' / 'NAME' / CARD_FILE}.")
    terminal.say("To see the lineage, runs and checks at http://127.0.0.1:3000, run:")
    terminal.say(f"  {_command_for(file, 'ui')}", "bold")
    return summary.exit_status(reports)


def init(
    raw_folders: Annotated[list[Path], Argument(metavar="RAW", help="Folders of raw data, or URLs.")],
    config: Annotated[Path, Option(metavar="FILE", help="The settings file to write or add to.")] = Path(SETTINGS_FILE),
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Outputs go to DIR/NAME. By default, `out` beside the settings file.")
    ] = None,
    to: Annotated[str | None, Option(metavar="OUTPUT", help=f"Read them as episodes. {arguments.TO_HELP}")] = None,
) -> int:
    """Recognise each folder's kind, and write a short settings file or add to one."""
    file = _absolute(config)
    if to not in (None, *OUTPUTS):
        raise UsageError(f"--to: {unknown('output', str(to), OUTPUTS)}. {arguments.TO_HELP}")
    tables = write_starter(
        file, [_absolute(raw, takes_url=True) for raw in raw_folders], _absolute(out or file.with_name("out")), to
    )
    for name, table in tables.items():
        terminal.say(f"{name}: {table['kind']} data in {table['raw']} -> {table['out']}")
        for line in _ADVICE.get(table["kind"], ()):
            terminal.say(f"  {line}")
        for key, value in table.items():
            if isinstance(value, Question):
                terminal.say(f"  Set `{key}` there: {value.reason}.")
    terminal.say(f"Wrote {config}. Look it over, then see what a build would do:")
    terminal.say(f"  {_command_for(file, 'plan')}", "bold")
    return Exit.DONE


def ui(
    where: arguments.Where,
    names: arguments.Names = None,
    port: Annotated[int, Option(min=1, max=65535, metavar="N", help="The port to listen on.")] = 3000,
) -> int:
    """Serve Dagster's web UI and daemon on 127.0.0.1, until Ctrl-C."""
    has_settings = names or where != arguments.Where() or find_settings_file()
    project = where.project(names) if has_settings else None
    from robo_assets.orchestration.ui import serve  # Dagster is slow to import.

    return serve(project, port)


def _absolute(path: Path, takes_url: bool = False) -> Path:
    try:
        url = plain_url(str(path)) if takes_url else None
        return stand_in(url, cache_folder()) if url else local_path(path)
    except ValueError as error:
        raise UsageError(str(error)) from None


def _command_for(file: Path, command: str) -> str:
    if file == find_settings_file():
        return terminal.command(command)
    here = Path.cwd()
    return terminal.command(command, "--config", file.relative_to(here) if file.is_relative_to(here) else file)
