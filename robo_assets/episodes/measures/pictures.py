"""The measures of an episode's cameras, from about two frames a second."""

from collections.abc import Mapping

import numpy as np

from robo_assets.episodes.measures.findings import MeasureFindings, runs
from robo_assets.episodes.measures.motion import Motion
from robo_assets.episodes.record import Camera

_BLACK_LEVEL, _BLACK_SHARE = 26, 0.98
_MOST_CELLS, _SMALLEST_CELL = 32, 8
# A codec makes one picture differ by about this much from frame to frame, averaged over a cell.
_SAME_LEVELS = 2


def measure_pictures(cameras: Mapping[str, Camera], motion: Motion) -> MeasureFindings:
    # Even, because LeRobot's keyframes are, and those decode alone.
    step, found = 2 * round(motion.fps / 4) or 1, MeasureFindings()
    each = [_measure_camera(name, camera, step, motion, found) for name, camera in cameras.items()]
    for name, worst in (("black_share", max), ("frozen_seconds", max), ("sharpness", min)):
        values = [measured[name] for measured in each if name in measured]
        if values:
            found.values[name] = worst(values)
    return found


def _measure_camera(name: str, camera: Camera, step: int, motion: Motion, found: MeasureFindings) -> dict[str, float]:
    import cv2

    is_black, sharpness, standing = [], [], list[list[int]]()
    rows, shown = range(0, len(camera), step), None
    for row, frame in zip(rows, camera.frames(rows), strict=True):
        grey = cv2.cvtColor(np.ascontiguousarray(frame), cv2.COLOR_RGB2GRAY)
        is_black.append(np.count_nonzero(grey < _BLACK_LEVEL) >= _BLACK_SHARE * grey.size)
        if is_black[-1]:
            shown = None
            continue
        sharpness.append(cv2.meanStdDev(cv2.Laplacian(grey, cv2.CV_16S))[1].item())
        grid = [min(_MOST_CELLS, max(1, side // _SMALLEST_CELL)) for side in grey.shape[::-1]]
        cells = cv2.resize(grey, grid, interpolation=cv2.INTER_AREA)
        if shown is not None and shown.shape == cells.shape and cv2.absdiff(cells, shown).max() <= _SAME_LEVELS:
            standing[-1][1] = row
        else:
            shown = cells
            standing.append([row, row])
    found.mark("black", name, np.minimum(runs(np.array(is_black)) * step, len(camera)))
    measured = {"black_share": float(np.mean(is_black)), "frozen_seconds": 0.0}
    if standing:
        moved = np.concatenate([[0], motion.is_moving.cumsum()])
        first, last = max(standing, key=lambda run: moved[run[1]] - moved[run[0]])
        measured |= {"frozen_seconds": (moved[last] - moved[first]) / motion.fps, "sharpness": np.median(sharpness)}
        found.spans += [("frozen", name, first, last + 1)] if measured["frozen_seconds"] else []
    return measured
