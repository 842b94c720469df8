"""Episodes with one fingerprint: which of them stands for the rest, and whether they lie in different splits."""

from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from robo_assets.engine.errors import CheckFailed, counted, first_few
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.step import WHOLE, Upstream
from robo_assets.episodes.filters import Objection
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import PIECE

COPY_OF = "copy_of"
DUPLICATE = "a copy, with `drop_duplicates`"
LEAK = "held out by the source, and a copy of an episode in an earlier split"
_MOST_NAMED = 20


class Candidate(NamedTuple):
    """An episode whose numbers change. The others cannot be told apart, and are no copies."""

    id: str
    fingerprint: str
    own_split: str
    group: str = ""
    """By `group_by`."""
    piece: int | None = None
    """The episodes that one recording was cut into share its fingerprint, and are no copies of each other."""


def candidates(episodes: Iterable[Upstream], settings: EpisodeSettings | None = None) -> Iterator[Candidate]:
    """With `settings`, a folder that they put in a split counts as the source's own split."""
    for rows in (upstream[Rows.name] for upstream in episodes):
        facts, split = rows.facts(), rows.receipts[WHOLE].values["split"]
        if not facts.get("is_still"):
            by_name = settings.split_by_name(rows.id) if settings else None
            yield Candidate(rows.id, facts["fingerprint"], by_name or split, facts.get("group", ""), facts.get(PIECE))


class Copies:
    def __init__(self, episodes: Iterable[Candidate]) -> None:
        """`episodes` are in the output's order."""
        alike: dict[tuple[str, int | None], list[Candidate]] = {}
        for episode in episodes:
            alike.setdefault((episode.fingerprint, episode.piece), []).append(episode)
        self.original: dict[str, str] = {}
        """For each copy, the first in `train`, or else the first. Published models have seen a source's `train`."""
        self.group: dict[str, str] = {}
        """For copies and their originals. It does not depend on their order, which renumbering changes."""
        self.leaks: dict[str, str] = {}
        """The copies that the source holds out from their original's split, each with its own."""
        for same in (each for each in alike.values() if len(each) > 1):
            first = min(same, key=lambda episode: SPLITS.index(episode.own_split))
            self.original |= {episode.id: first.id for episode in same if episode is not first}
            self.leaks |= {episode.id: episode.own_split for episode in same if episode.own_split != first.own_split}
            together = [episode for episode in same if episode.id not in self.leaks]
            self.group |= dict.fromkeys((episode.id for episode in together), min(each.group for each in together))

    def left_out(self, drop_duplicates: bool) -> dict[str, Objection]:
        """Each with its original as the value."""
        return {
            name: Objection(LEAK if name in self.leaks else DUPLICATE, first)
            for name, first in self.original.items()
            if drop_duplicates or name in self.leaks
        }

    def notes(self, drop_duplicates: bool, splits: Mapping[str, str]) -> list[str]:
        """On the copies that are no leaks. `splits` has that of each episode in the output."""
        pairs, apart = [], []
        for name, first in self.original.items():
            if name not in self.leaks:
                pairs.append(f"{name} = {first}")
            if name in splits and splits[name] != splits.get(first):
                apart.append(f"{name} = {first}")
        if apart:  # Only splits that go by id, or by a group of each episode's own, can do that.
            found = f"Two splits share {counted(len(apart), 'episodes')} ({first_few(apart)})"
            return [f"{found}; `split_by_fingerprint` or `drop_duplicates` would end that"]
        if not pairs:
            return []
        copies = f"{counted(len(pairs), 'copies')} of other episodes ({first_few(pairs, 3)})"
        return [f"`drop_duplicates` {'left' if drop_duplicates else 'would leave'} out {copies}"]

    def warnings(self, filled: Container[str]) -> Iterator[str]:
        """`filled` has the splits in which an episode is left."""
        for split in SPLITS:
            pairs = [f"{name} = {self.original[name]}" for name, own in self.leaks.items() if own == split]
            if pairs:
                yield (
                    f"left out of {split}: {counted(len(pairs), 'episodes')} that the source also has in an earlier "
                    f"split ({first_few(pairs, 2)})"
                    + ("" if split in filled else f". That leaves {split} empty; `{split}_share` holds others out")
                )


def check_manifest(out: Path) -> None:
    import pyarrow.parquet as pq

    table = pq.read_table(Layout(out).manifest)
    if table.num_rows:
        ids, splits, originals = table.select(["id", "split", COPY_OF]).to_pydict().values()
        copies = {name: original for name, original in zip(ids, originals, strict=True) if original is not None}
        split_of = dict(zip(ids, splits, strict=True))
        pairs = [
            f"{name} in {split_of[name]} = {first} in {split_of[first]}"
            for name, first in copies.items()
            if split_of[name] != split_of[first]
        ]
        if pairs:
            raise CheckFailed(f"two splits share {counted(len(pairs), 'episodes')}: {first_few(pairs, _MOST_NAMED)}")
