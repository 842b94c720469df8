"""`stat.json`: the range that the trainer normalises states to."""

import json
from collections.abc import Iterable
from pathlib import Path

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import read_text
from robo_assets.engine.splitter import SplitRun
from robo_assets.episodes.outputs.ctrl_world.percentiles import outer_percentiles

STAT_FILE = "stat.json"


class Stat(msgspec.Struct):
    state_01: list[float]
    state_99: list[float]

    def text(self) -> str:
        return json.dumps(msgspec.structs.asdict(self))


def read_stat(path: Path, width: int | None) -> Stat:
    """A user's file, which must suit states of `width` numbers."""
    try:
        stat = msgspec.convert(json.loads(read_text(path, max_mib=1)), Stat)
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"there is no file {path}; `stat_file` names the stat.json to copy") from None
    except BadInput as error:
        raise UsageError(str(error)) from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"{path}: {error}; wanted JSON with the lists state_01 and state_99") from None
    found, wanted = (len(stat.state_01), len(stat.state_99)), width or len(stat.state_01)
    if found != (wanted, wanted):
        raise UsageError(f"{path} has {found[0]} and {found[1]} numbers in state_01 and state_99; wanted {wanted} each")
    for low, high in zip(stat.state_01, stat.state_99, strict=True):
        if not -np.inf < low <= high < np.inf:
            raise UsageError(f"{path} has the range {low} to {high}; wanted finite numbers, the lower in state_01")
    return stat


def write_stat(run: SplitRun, own: Path | None, starts: Iterable[np.ndarray], rows: int, width: int | None) -> None:
    """The user's `own` file, or the range of train's `rows` states at the start of a window."""
    if own or rows:
        stat = read_stat(own, width) if own else Stat(*outer_percentiles(starts, rows))
        run.output(STAT_FILE).write_text(stat.text(), encoding="ascii")
    else:
        run.note(f"There is no {STAT_FILE}, because train is empty. `stat_file` copies one from elsewhere.")
