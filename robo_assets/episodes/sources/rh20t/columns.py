"""A scene's logs as columns, read at the rows' times."""

from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.align import Stream, Times, align
from robo_assets.episodes.record import Feature, Meaning
from robo_assets.episodes.sources.rh20t.clocks import MAX_OFFSET_MS
from robo_assets.episodes.sources.rh20t.logs import MAX_POSE_VALUE, Track, read_tracks
from robo_assets.episodes.sources.rh20t.tree import DEGREES_OF_FREEDOM, SceneFolder

CLOCK, NEXT_POSE = "clock", "next_tcp_base"
STATE, ACTION = ("tcp_base", "gripper"), (NEXT_POSE, "gripper_command")
_POSE = Feature("float64", (7,), ("x", "y", "z", "qw", "qx", "qy", "qz"))
MEANINGS = {
    "gripper": Meaning(("gripper",)),
    NEXT_POSE: Meaning(kinds=("absolute",) * 7),
    "gripper_command": Meaning(("gripper",), ("absolute",)),
}


class Logged(NamedTuple):
    log: str
    field: str
    width: int
    """In the log. A scalar column is the first of these values."""
    feature: Feature


def logged_columns(scene: SceneFolder) -> dict[str, Logged]:
    joints = DEGREES_OF_FREEDOM[scene.configuration]
    return {
        "tcp_base": Logged("tcp_base", "tcp", 7, _POSE),
        "gripper": Logged("gripper", "gripper_info", 3, Feature("float64")),
        NEXT_POSE: Logged("tcp_base", "tcp", 7, _POSE),
        "gripper_command": Logged("gripper", "gripper_command", 3, Feature("float64")),
        "joint": Logged("joint", "joint", joints, Feature("float64", (joints,))),
        "robot_ft": Logged("tcp_base", "robot_ft", 6, Feature("float64", (6,))),
    }


def read_columns(
    raw: Path, scene: SceneFolder, names: Collection[str], lead: str, times: Times
) -> tuple[dict[str, np.ndarray], int]:
    """The columns, and the number of rows in which a reading is from a neighbouring time."""
    columns, is_borrowed = {CLOCK: (times - times[0]) / 1000}, np.zeros(len(times), bool)
    for name, logged, track in tracks_of(raw, scene, names, lead):
        rows, offsets = np.zeros(len(times), np.intp), np.full(len(times), MAX_OFFSET_MS + 1)
        if len(track.times):
            found = align({name: Stream(track.times)}, times, nearest=True)
            rows, offsets = found.picks[name], found.ages[name]
        is_far = offsets > MAX_OFFSET_MS
        if is_far.any():
            raise BadInput(
                f"{raw / scene.log_file(logged.log)} has no usable {logged.field} within {MAX_OFFSET_MS} ms of "
                f"{is_far.sum()} of {len(times)} frames, first at {times[is_far][0]} ms; wanted it for {name}"
            )
        is_borrowed |= offsets > 0
        rows = np.append(rows[1:], rows[-1]) if name == NEXT_POSE else rows
        columns[name] = track.values[rows] if logged.feature.shape else track.values[rows, 0]
    return columns, int(is_borrowed.sum())


def tracks_of(
    raw: Path, scene: SceneFolder, names: Collection[str], lead: str = ""
) -> Iterator[tuple[str, Logged, Track]]:
    """Each log is parsed once."""
    wanted = {name: logged for name, logged in logged_columns(scene).items() if name in names}
    for log in dict.fromkeys(logged.log for logged in wanted.values()):
        own = {name: logged for name, logged in wanted.items() if logged.log == log}
        fields = read_tracks(raw / scene.log_file(log), {logged.field: logged.width for logged in own.values()})
        yield from ((name, logged, _pooled(fields[logged.field], logged, lead)) for name, logged in own.items())


def _pooled(tracks: Mapping[str, Track], logged: Logged, lead: str) -> Track:
    """Every camera's log is the one robot's, taken at that camera's times, so they fill each other's gaps."""
    ordered = [tracks[serial] for serial in sorted(tracks, key=lambda serial: serial != lead)]
    times = np.concatenate([np.empty(0, np.int64), *(track.times for track in ordered)])
    values = np.concatenate([np.empty((0, logged.width)), *(track.values for track in ordered)])
    if logged.feature is _POSE:
        is_plausible = ~(np.abs(values) >= MAX_POSE_VALUE).any(axis=1)
        times, values = times[is_plausible], values[is_plausible]
    times, first = np.unique(times, return_index=True)
    return Track(times, values[first])
