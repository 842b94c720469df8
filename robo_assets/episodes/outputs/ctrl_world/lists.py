"""Each split's shuffled list of training windows."""

from collections.abc import Iterator, Mapping

import numpy as np

from robo_assets.engine.splitter import SplitRun
from robo_assets.episodes.outputs.ctrl_world.layout import SAMPLES

_SAMPLES_PER_WRITE = 100_000


def window_count(frames: int) -> int:
    """How many training windows start in an episode: one at every frame with four more after it, and at least one."""
    return max(1, frames - 4)


def write_lists(run: SplitRun, windows: Mapping[str, Mapping[int, int]], seed: int) -> None:
    """`windows` has their count, by split and episode."""
    for split, counts in windows.items():
        with open(run.output(split + SAMPLES), "w", encoding="ascii") as file:
            file.writelines(_sample_list(counts, seed))


def _sample_list(windows: Mapping[int, int], seed: int) -> Iterator[str]:
    """A JSON list of every (episode, start), shuffled, in pieces: DROID has some nine million."""
    ids = np.array(sorted(windows), np.int64)
    firsts = np.cumsum([0, *(windows[number] for number in ids.tolist())])
    owners = np.repeat(np.arange(len(ids), dtype=np.int32), np.diff(firsts))
    # Unlike Generator, RandomState gives the same order in every NumPy release.
    order = np.random.RandomState(divmod(seed, 2**32)).permutation(len(owners))
    yield "["
    for start in range(0, len(order), _SAMPLES_PER_WRITE):
        chosen = order[start : start + _SAMPLES_PER_WRITE]
        episodes = owners[chosen]
        pairs = zip(ids[episodes].tolist(), (chosen - firsts[episodes]).tolist(), strict=True)
        yield ",\n" if start else "\n"
        yield ",\n".join([f'{{"episode_id": {number}, "frame_ids": [{frame}]}}' for number, frame in pairs])
    yield "\n]\n"
