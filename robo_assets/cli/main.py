"""The table of commands, and how each way of ending becomes a message and an exit status."""

import io
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from robo_assets import __version__
from robo_assets.cli import terminal
from robo_assets.cli.arguments import with_groups_spelled_out
from robo_assets.cli.build import build
from robo_assets.cli.converting import convert
from robo_assets.cli.extract_latent import extract_latent
from robo_assets.cli.inspecting import inspect
from robo_assets.cli.maintenance import prune, verify
from robo_assets.cli.plan import plan
from robo_assets.cli.publishing import export, push
from robo_assets.cli.review import review
from robo_assets.cli.snapshots import diff, snapshot, snapshots
from robo_assets.cli.starting import demo, init, ui
from robo_assets.cli.status import status
from robo_assets.cli.terminal import Exit
from robo_assets.cli.trace import trace
from robo_assets.engine.errors import RunFailed, UsageError

COMMANDS: list[Callable[..., int]] = [
    demo,
    inspect,
    convert,
    init,
    plan,
    build,
    status,
    verify,
    trace,
    prune,
    snapshot,
    snapshots,
    diff,
    export,
    push,
    review,
    ui,
    extract_latent,
]

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is signal.SIG_DFL:  # Under nohup, a hang-up stays ignored.
            signal.signal(number, signal.default_int_handler)
    app(prog_name=terminal.PROGRAM)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        terminal.say(f"{terminal.PROGRAM} {__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Raw robot, driving and image data to training-ready datasets.

    Exit status: 0 done; 3 done, but some items stand rejected or damaged; 2 bad settings, bad usage or no data;
    1 the run failed or was interrupted.
    """


def _with_exit_status(command: Callable[..., int]) -> Callable[..., None]:
    @wraps(command)
    def run_command(**arguments: Any) -> None:
        try:
            code = command(**arguments)
        except BrokenPipeError:
            raise  # As in `robo-assets status | head`; Typer ends quietly.
        except (UsageError, RunFailed, OSError, MemoryError) as error:
            terminal.complain(str(error) or "out of memory")
            code = Exit.USAGE if isinstance(error, UsageError) else Exit.FAILED
        except KeyboardInterrupt:
            terminal.complain("interrupted. Finished work is kept, and the same command carries on from there")
            code = Exit.FAILED
        raise typer.Exit(int(code))

    return run_command


for _command in COMMANDS:
    app.command(short_help=(_command.__doc__ or "").splitlines()[0])(
        _with_exit_status(with_groups_spelled_out(_command))
    )
