"""`stat.json`: the range that the trainer normalises states to."""

import json
from collections.abc import Sequence
from pathlib import Path

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput, RunFailed, UsageError
from robo_assets.engine.files import read_text
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import WHOLE, Built

STAT_FILE = "stat.json"


class Stat(msgspec.Struct):
    state_01: list[float]
    state_99: list[float]

    def text(self) -> str:
        return json.dumps(msgspec.structs.asdict(self))


class _States(msgspec.Struct):
    dtype: str
    width: int
    data: bytes


def window_count(frames: int) -> int:
    """How many training windows start in an episode: one at every frame with four more after it, and at least one."""
    return max(1, frames - 4)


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


def start_states(partition: str, annotations: Sequence[Built], cache: ListingCache) -> np.ndarray:
    """The state at the start of every window. The files are read again only when one of this partition's changes."""

    def compute() -> _States:
        states = np.concatenate([_read_start_states(built) for built in annotations])
        with np.errstate(over="ignore"):
            narrow = states.astype(np.float32)
        states = narrow if np.array_equal(narrow, states) else states
        return _States(states.dtype.str, states.shape[1], states.tobytes())

    hashes = [built.receipts[WHOLE].outputs[0].hash for built in annotations]
    found = cache.get(f"states-{partition}", (), hashes, _States, compute)
    return np.frombuffer(found.data, found.dtype).reshape(-1, found.width)


def _read_start_states(built: Built) -> np.ndarray:
    start, end = built.facts()["states_range"]
    try:
        with open(built.output(), "rb", buffering=0) as file:
            file.seek(start)
            states = msgspec.json.decode(file.read(end - start), type=list[list[float]])
    except (FileNotFoundError, msgspec.DecodeError):
        raise RunFailed(
            f"{built.output()} is missing or damaged; `robo-assets verify` and a build restore it"
        ) from None
    return np.array(states[: window_count(len(states))])
