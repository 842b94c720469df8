"""An episode of the output, and how runs of them are cut into packs that share a file."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from robo_assets.engine.split_rule import position
from robo_assets.engine.step import Upstream
from robo_assets.episodes.ends import with_ends
from robo_assets.episodes.instructions import corrected, without_embeddings
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.resampling import resampled
from robo_assets.episodes.rows import read_rows

ROW_BYTES_PER_PACK = 100 << 20
_EPISODES_PER_PACK = 1024
_DIGITS = re.compile(r"\d+")


@dataclass(slots=True)
class OutputEpisode:
    id: str
    upstream: Upstream
    split: str
    group: str
    rows: range
    """Of the source's."""
    tasks: list[str]
    """Its distinct instructions, in order of time."""
    file: str
    """What the `rows` step wrote. Empty unless it `stores_rows`."""
    row_bytes: int
    key: str
    """Stands for all that `read` gives."""
    corrections: Sequence[tuple[int, str]] = ()
    """Its instructions with the rows that each lasts, if they are not those that are stored."""
    keeps_embeddings: bool = True
    index: int = 0
    """Its number in its split."""

    def read(self) -> tuple[Schema, Episode]:
        """Its kept rows, without cameras."""
        schema, episode = read_rows(self.file)
        if self.corrections:
            episode = corrected(episode, [text for rows, text in self.corrections for _ in range(rows)])
        if not self.keeps_embeddings:
            schema, episode = without_embeddings(schema, episode)
        return schema, with_ends(schema, episode, resampled(schema, episode, self.rows, self.rows.stop), self.rows)


def natural(name: str) -> tuple[str, str]:
    """A key that sorts episode_2 before episode_10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name), name


def row_load(episode: OutputEpisode) -> float:
    """For packs whose rows are held in memory together."""
    return max(episode.row_bytes / ROW_BYTES_PER_PACK, 1 / _EPISODES_PER_PACK)


def packs(
    episodes: Sequence[OutputEpisode], load: Callable[[OutputEpisode], float] = row_load
) -> Iterator[Sequence[OutputEpisode]]:
    """Runs of episodes for shared files, each with a `load` of at most 1 unless it is one episode.

    A run that is too large is cut before the episode whose id hashes highest. So the cuts do not depend on the order
    in which episodes came, and one that comes, goes or grows moves only those around it.
    """
    loads, runs = list(map(load, episodes)), [(0, len(episodes))]
    ranks = [position(0, episode.id) for episode in episodes] if sum(loads) > 1 else []
    while runs:
        start, stop = runs.pop()
        if stop - start == 1 or sum(loads[start:stop]) <= 1:
            yield episodes[start:stop]
        else:
            cut = max(range(start + 1, stop), key=ranks.__getitem__)
            runs += [(cut, stop), (start, cut)]
