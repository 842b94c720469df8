"""Episodes with one fingerprint: which of them stands for the rest, and whether they lie in different splits."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from robo_assets.engine.errors import CheckFailed, counted, first_few
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.step import WHOLE, Upstream
from robo_assets.episodes.rows import Rows

COPY_OF = "copy_of"
DUPLICATE = "a copy, with `drop_duplicates`"
_MOST_NAMED = 20


class Candidate(NamedTuple):
    """An episode whose numbers change. The others cannot be told apart, and are no copies."""

    id: str
    fingerprint: str
    own_split: str
    group: str = ""
    """By `group_by`."""


def candidates(episodes: Iterable[Upstream]) -> Iterator[Candidate]:
    for rows in (upstream[Rows.name] for upstream in episodes):
        if not (facts := rows.facts()).get("is_still"):
            yield Candidate(rows.id, facts["fingerprint"], rows.receipts[WHOLE].values["split"], facts.get("group", ""))


class Copies:
    def __init__(self, episodes: Iterable[Candidate]) -> None:
        """`episodes` are in the output's order."""
        alike: dict[str, list[Candidate]] = {}
        for episode in episodes:
            alike.setdefault(episode.fingerprint, []).append(episode)
        self.original: dict[str, str] = {}
        """For each copy, the first in `train`, or else the first. Published models have seen a source's `train`."""
        self.group: dict[str, str] = {}
        """For copies and their originals. It does not depend on their order, which renumbering changes."""
        for same in (each for each in alike.values() if len(each) > 1):
            first = min(same, key=lambda episode: SPLITS.index(episode.own_split))
            self.original |= {episode.id: first.id for episode in same if episode is not first}
            self.group |= dict.fromkeys((episode.id for episode in same), min(episode.group for episode in same))

    def notes(self, splits: Mapping[str, str]) -> list[str]:
        """`splits` has each episode of the output."""
        if not self.original:
            return []
        pairs = first_few([f"{name} = {first}" for name, first in self.original.items()], 3)
        copies = f"{counted(len(self.original), 'copies')} of other episodes ({pairs})"
        if self.original.keys().isdisjoint(splits):
            return [f"`drop_duplicates` left out {copies}"]
        return [_straddling(self.original, splits, 2) or f"`drop_duplicates` would leave out {copies}"]


def check_manifest(out: Path) -> None:
    import pyarrow.parquet as pq

    if (table := pq.read_table(Layout(out).manifest)).num_rows:
        ids, splits, originals = table.select(["id", "split", COPY_OF]).to_pydict().values()
        copies = {name: original for name, original in zip(ids, originals, strict=True) if original is not None}
        if problem := _straddling(copies, dict(zip(ids, splits, strict=True)), _MOST_NAMED):
            raise CheckFailed(problem)


def _straddling(originals: Mapping[str, str], splits: Mapping[str, str], named: int) -> str | None:
    pairs = [
        f"{name} in {splits[name]} = {first} in {splits[first]}"
        for name, first in originals.items()
        if splits[name] != splits[first]
    ]
    found = f"the source's own splits share {counted(len(pairs), 'episodes')}: {first_few(pairs, named)}"
    return f"{found}. `drop_duplicates` takes them out of the held-out splits" if pairs else None
