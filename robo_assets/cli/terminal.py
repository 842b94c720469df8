"""All that reaches the terminal. Results go to standard output; progress, warnings and errors to standard error."""

import json
import re
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from robo_assets.engine.remote.mirror import with_urls

PROGRAM = "robo-assets"
# Control characters, and those that reorder a line, could make a file's name rewrite the screen.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")

out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


class Exit(IntEnum):
    DONE = 0
    FAILED = 1
    USAGE = 2
    REJECTS = 3


@contextmanager
def silenced(is_silent: bool) -> Iterator[None]:
    before = out.quiet, err.quiet
    out.quiet = err.quiet = is_silent
    try:
        yield
    finally:
        out.quiet, err.quiet = before


def plain(text: str, style: str = "") -> Text:
    """Users' text as text: never markup, and never an escape sequence."""
    return Text(_UNSAFE.sub(lambda found: ascii(found[0])[1:-1], with_urls(text)), style)


def say(text: str = "", style: str = "") -> None:
    out.print(plain(text, style))


def note(text: str) -> None:
    err.print(plain(text))


def warn(text: str, console: Console = err) -> None:
    console.print(_labelled(Text("warning: ", "yellow"), text))


def complain(text: str) -> None:
    err.print(_labelled(Text("error: ", "bold red"), text))


def _labelled(label: Text, text: str) -> Text:
    return Text.assemble(label, Text("\n" + " " * len(label)).join(map(plain, text.split("\n"))))


def table(heading: Sequence[str], rows: Iterable[Sequence[str]], alarming: str = "") -> None:
    """Names on the left and numbers after them, never wrapped or cut. The column `alarming` is red unless 0."""
    grid = Table(box=None, header_style="dim", padding=(0, 0, 0, 2))
    for number, name in enumerate(heading):
        grid.add_column(plain(name), justify="right" if number else "left")
    for row in rows:
        cells = zip(heading, row, strict=True)
        grid.add_row(*(plain(cell, "bold red" if name == alarming and cell != "0" else "") for name, cell in cells))
    grid.width = out.measure(grid, options=out.options.update_width(sys.maxsize)).maximum
    out.print(grid)


def print_json(document: Any) -> None:
    print(json.dumps(document, indent=2), flush=True)


def command(*arguments: str | Path) -> str:
    """A line to paste into this shell, which may not have this program on its PATH."""
    if shutil.which(PROGRAM):
        program = [PROGRAM]
    else:
        program = [sys.argv[0]] if sys.argv[0].endswith(PROGRAM) else [sys.executable, "-m", "robo_assets"]
    return shlex.join([*program, *map(str, arguments)])
