"""Turns and mirrors frames as a video's display matrix says, as players, ffmpeg and OpenCV do."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer, Type
from av.video.reformatter import VideoReformatter

from robo_assets.engine.errors import BadInput

_Turn = tuple[bool, int, int]
"""Whether rows and columns change places, and then the direction of the rows and of the columns."""
NO_TURN = (False, 1, 1)


def upright(frames: Iterable[av.VideoFrame], path: Path) -> Iterator[av.VideoFrame]:
    """The frames of the video at `path`. Those that need turning come as RGB, and all others untouched."""
    converter, turn = VideoReformatter(), None
    for frame in frames:
        swapped, down, across = turn = turn or turn_of(frame, path)
        if turn == NO_TURN:
            yield frame
            continue
        pixels = converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        turned = (pixels.swapaxes(0, 1) if swapped else pixels)[::down, ::across]
        yield av.VideoFrame.from_ndarray(np.ascontiguousarray(turned, np.uint8), format="rgb24")


def turn_of(frame: av.VideoFrame, path: Path) -> _Turn:
    # Not `frame.side_data`, which ties the frame into a cycle that keeps its pixels until a collection.
    matrix = SideDataContainer(frame).get(Type.DISPLAYMATRIX)  # type: ignore[call-arg]
    if matrix is None:
        return NO_TURN
    # The pixel at (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d, *_ = np.frombuffer(bytes(matrix), np.int32).tolist()
    if not (b or c):
        return False, -1 if d < 0 else 1, -1 if a < 0 else 1
    if not (a or d):
        return True, -1 if b < 0 else 1, -1 if c < 0 else 1
    raise BadInput(f"{path} is marked as turned by {frame.rotation} degrees; wanted a multiple of 90")
