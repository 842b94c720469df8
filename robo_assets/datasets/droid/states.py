"""The states at which training windows start, read back from annotations."""

from collections.abc import Sequence

import msgspec
import numpy as np

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import WHOLE, Built
from robo_assets.episodes.outputs.ctrl_world.lists import window_count


class _States(msgspec.Struct):
    dtype: str
    width: int
    data: bytes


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
