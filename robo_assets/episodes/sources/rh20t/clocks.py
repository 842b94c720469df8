"""Brings a scene's cameras, each of which runs on its own beat, to common rows. It opens nothing."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.episodes.align import Stream, Times, align

FPS = 10
MAX_OFFSET_MS = 250
"""How far from its row a frame or a reading may have been taken."""
_HALF_A_FRAME_MS = 500 // FPS


@dataclass(frozen=True)
class SceneRows:
    times: Times
    picks: dict[str, NDArray[np.intp]]
    """Each camera's frame for each row."""
    dropped_frames: int
    """Of the leading camera."""
    worst_offset_ms: int


def aligned(clocks: Mapping[str, Times], where: str) -> SceneRows:
    """The first camera leads: a row is one of its frames at which every camera is recording."""
    empty = [name for name, clock in clocks.items() if not len(clock)]
    if empty:
        raise BadInput(f"{where}: {empty[0]} has no timestamps")
    lead = next(iter(clocks.values()))
    times = lead[_advancing(lead)]
    frames = {name: _advancing(clock) for name, clock in clocks.items()}
    rows = align({name: Stream(clock[frames[name]]) for name, clock in clocks.items()}, times, nearest=True)
    is_shared = np.ones(len(times), bool)
    for name, clock in clocks.items():
        # Within a recording, a short stall repeats a frame. Beyond its ends, nothing does.
        is_within = (clock[0] <= times) & (times <= clock.max())
        is_shared &= rows.ages[name] <= np.where(is_within, MAX_OFFSET_MS, _HALF_A_FRAME_MS)
    longest = max(int(np.ptp(clock)) for clock in clocks.values())
    if 2 * is_shared.sum() < len(lead) or 2 * (np.ptp(times[is_shared]) + 2 * _HALF_A_FRAME_MS) < longest:
        start = min(clock[0] for clock in clocks.values())
        spans = [
            f"{name} has {len(clock)} frames from {(clock[0] - start) / 1000:g} s to {(clock.max() - start) / 1000:g} s"
            for name, clock in sorted(clocks.items(), key=lambda camera: np.ptp(camera[1]))
        ]
        raise BadInput(
            f"{where}: its cameras' timestamps share {is_shared.sum()} frames ({first_few(spans)}); "
            "wanted half of the scene. Choose others with `cameras`"
        )
    worst = max(int(offsets[is_shared].max()) for offsets in rows.ages.values())
    picks = {name: frames[name][rows.picks[name][is_shared]] for name in clocks}
    return SceneRows(times[is_shared], picks, len(lead) - int(is_shared.sum()), worst)


def _advancing(clock: Times) -> NDArray[np.intp]:
    """The frames that are later than all before them."""
    return np.unique(np.maximum.accumulate(clock), return_index=True)[1]
