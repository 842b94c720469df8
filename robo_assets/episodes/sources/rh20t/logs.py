"""The .npy files of a scene, as arrays: frame timestamps, and the robot's logs for each camera."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from time import sleep
from typing import Any

import numpy as np
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.locks import Lock
from robo_assets.formats.unpickle import load_npy

# No arm reaches this many metres, yet some logged poses do.
MAX_POSE_VALUE = 100.0

_Rows = Iterable[tuple[Any, Any]]
_Packed = tuple[bytes, bytes]
_EMPTY = (b"", b"")
_SERIAL = re.compile(r"[\w-]{1,64}")
_MAX_SERIALS = 64
_POLL_SECONDS = 0.005


@dataclass(frozen=True)
class Track:
    """One camera's part of one log."""

    times: NDArray[np.int64]
    """Ascending, without repeats."""
    values: NDArray[np.float64]
    """A row for each time. A value that is not a vector of enough numbers is a row of NaN."""

    def rows_at(self, times: NDArray[np.int64]) -> NDArray[np.intp]:
        """The row for each of `times`, or -1."""
        if not len(self.times):
            return np.full(len(times), -1)
        rows = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        return np.where(self.times[rows] == times, rows, -1)


def read_frame_times(path: Path, key: str = "color") -> NDArray[np.int64]:
    content = load_npy(path)
    try:
        return _as_times(content if isinstance(content, np.ndarray) else content[key])
    except (TypeError, LookupError, ValueError):
        raise BadInput(f"{path} has no list of whole milliseconds, alone or under {key!r}") from None


class Logs:
    """Reads the robot's logs. Each holds all the cameras of its scene, and parsing one costs as much as many frames.

    So the first worker to need a log leaves its arrays in `scratch` for the scene's other cameras.
    """

    def __init__(self, scratch: Path) -> None:
        self._cache = ListingCache(scratch, writable=True)

    def share_out(self, widths: Mapping[Path, int]) -> None:
        """Workers that begin one scene together each parse the logs that no other has begun, and wait for the rest."""
        waiting = list(widths)
        while True:
            waiting = [path for path in waiting if not self._try_to_parse(path, widths[path])]
            if not waiting:
                return
            sleep(_POLL_SECONDS)

    def track(self, path: Path, serial: str, width: int) -> Track:
        """One camera's values, `width` numbers each. It is empty if the log does not know the camera."""
        return _unpack(self._tracks(path, width).get(serial, _EMPTY), path, serial, width)

    def serials(self, path: Path, width: int) -> list[str]:
        """The cameras for which the log has anything. Receipts hold them, so they are few and short."""
        logged = (serial for serial, packed in self._tracks(path, width).items() if packed != _EMPTY)
        return sorted(filter(_SERIAL.fullmatch, logged))[:_MAX_SERIALS]

    def _try_to_parse(self, path: Path, width: int) -> bool:
        lock = Lock(self._cache.folder / f"{_key(path)}.lock")
        if not lock.try_acquire():
            return False
        try:
            with suppress(BadInput, FileNotFoundError):  # `track` tells whoever needs it.
                self._tracks(path, width)
        finally:
            lock.release()
        return True

    def _tracks(self, path: Path, width: int) -> dict[str, _Packed | str]:
        return self._cache.get(
            _key(path), [path], width, dict[str, _Packed | str], lambda: _parse_log(load_npy(path), path, width)
        )


def read_tracks(path: Path, widths: Mapping[str, int]) -> dict[str, dict[str, Track]]:
    """For each of these fields of a log, every camera's track."""
    content = load_npy(path)
    return {
        field: {serial: _unpack(packed, path, serial, width) for serial, packed in parsed.items()}
        for field, width in widths.items()
        for parsed in [_parse_log(content, path, width, field)]
    }


def _key(path: Path) -> str:
    return f"{path.parent.parent.name}-{path.stem}"


def _unpack(packed: _Packed | str, path: Path, serial: str, width: int) -> Track:
    if isinstance(packed, str):
        raise BadInput(f"{path}: the log of camera {serial} is not {packed}")
    return Track(np.frombuffer(packed[0], np.int64), np.frombuffer(packed[1]).reshape(-1, width))


def _parse_log(content: object, path: Path, width: int, field: str = "") -> dict[str, _Packed | str]:
    """Each camera's track, or else what its log should have been. By default, of the log's main field."""
    list_rows, main_field, wanted = _LAYOUTS[path.stem]
    if not isinstance(content, dict):
        raise BadInput(f"{path} holds a {type(content).__name__}; wanted a dict by camera serial")
    tracks: dict[str, _Packed | str] = {}
    for serial, log in content.items():
        try:
            rows = list_rows(log, field or main_field) if log else ()
            tracks[str(serial)] = _pack(rows, width, may_be_longer=path.stem == "joint")
        except (TypeError, LookupError, ValueError, AttributeError):
            tracks[str(serial)] = wanted
    return tracks


_POSES = (lambda log, field: ((row["timestamp"], row.get(field)) for row in log), "tcp", "a list of {timestamp, tcp}")
_LAYOUTS: dict[str, tuple[Callable[[Any, str], _Rows], str, str]] = {
    "joint": (lambda log, _: dict.items(log), "joint", "a dict of vectors by whole milliseconds"),
    "gripper": (
        lambda log, field: ((time, row and row.get(field)) for time, row in log.items()),
        "gripper_info",
        "a dict of {gripper_info} by whole milliseconds",
    ),
    "tcp": _POSES,
    "tcp_base": _POSES,
}


def _pack(rows: _Rows, width: int, may_be_longer: bool) -> _Packed:
    present = [row for row in rows if row[1] is not None]
    times, first = np.unique(_as_times([time for time, _ in present]), return_index=True)
    values = np.full((len(times), width), np.nan)
    for row, index in zip(values, first.tolist(), strict=True):
        vector = _as_numbers(present[index][1])
        if len(vector) == width or (may_be_longer and len(vector) > width):
            row[:] = vector[:width]
    return times.tobytes(), values.tobytes()


def _as_numbers(value: object) -> np.ndarray:
    """`value` as a vector, which is empty unless `value` is a flat sequence of real numbers."""
    if isinstance(value, list | tuple) and all(isinstance(each, int | float | np.number) for each in value):
        value = np.array(value)
    return value if isinstance(value, np.ndarray) and value.ndim == 1 and value.dtype.kind in "iuf" else np.empty(0)


def _as_times(value: Any) -> NDArray[np.int64]:
    times = _as_numbers(value)
    if len(times) != len(value) or not (np.abs(times) < 2**53).all() or (times % 1).any():
        raise ValueError
    return times.astype(np.int64)
