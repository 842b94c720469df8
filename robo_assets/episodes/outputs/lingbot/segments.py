"""LingBot-VA trains on segments: runs of an episode's rows that share an instruction, each encoded as its own clip."""

from collections.abc import Sequence
from typing import NamedTuple

from robo_assets.engine.step import Upstream
from robo_assets.episodes.filters import Filters


class Segment(NamedTuple):
    """In the output's rows, without `end`."""

    start: int
    end: int
    text: str


def segments_of(filters: Filters, upstream: Upstream) -> list[Segment]:
    return segments_in(filters.instructions(upstream), filters.kept_rows(upstream))


def segments_in(runs: Sequence[tuple[int, str]], rows: range) -> list[Segment]:
    """From each instruction with the number of the source's rows that it lasts."""
    segments: list[Segment] = []
    start = passed = 0
    for length, text in runs:
        passed += length
        end = len(range(rows.start, min(passed, rows.stop), rows.step))
        if end > start:
            # Thinning may have dropped all that stood between two runs of one instruction.
            first = segments.pop().start if segments and segments[-1].text == text else start
            segments.append(Segment(first, end, text))
            start = end
    return segments


def frame_ids(start: int, end: int, stride: int, frames_per_latent: int) -> range:
    """A first frame and whole groups, or nothing if there is no group.

    The rest is cut. Padding would not do, since the loader wants `stride` recorded actions for every frame.
    """
    ids = range(start, end, stride)
    groups = (len(ids) - 1) // frames_per_latent
    return ids[: 1 + groups * frames_per_latent if groups else 0]
