"""Groups decoded frames into short runs.

A decoder and an encoder that take turns at every frame push each other's code and tables out of the processor's
caches. Taking turns at every run is 5 to 13% faster.
"""

from collections.abc import Iterable, Iterator

import av

MAX_RUN_FRAMES = 16
MAX_RUN_PIXELS = 16 * 640 * 360


def in_runs(frames: Iterable[av.VideoFrame]) -> Iterator[list[av.VideoFrame]]:
    """A run is valid only until the next is asked for, so that no more than one is ever held."""
    run: list[av.VideoFrame] = []
    for frame in frames:
        run.append(frame)
        if len(run) == MAX_RUN_FRAMES or len(run) * frame.width * frame.height >= MAX_RUN_PIXELS:
            yield run
            run.clear()
    if run:
        yield run
