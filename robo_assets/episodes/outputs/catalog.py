"""The episodes of the output in their order, each with its split, and the manifest of them."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import Filtered
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Upstream
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.kept import Kept, natural, packs
from robo_assets.episodes.outputs.openpi import NORM_STATS, norm_stats
from robo_assets.episodes.outputs.statistics import Summaries
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("fingerprint", "string", "A hash of the state and the action, which survives renumbering and conversion."),
    Column("episode_index", "int64", "The episode's number in its split of the output."),
    Column("frames", "int64", "Its rows in the output."),
    Column("instruction", "string", "The first task in words, which may be empty."),
)


class EpisodeSplitter(Splitter):
    """Writes the manifest, and has the output write the rest."""

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        self.settings, self.summaries = settings, Summaries(cache.folder / "summaries")

    @abstractmethod
    def assemble(self, run: SplitRun, batches: Iterator[list[Kept]]) -> None:
        """Writes the trainer's files. Each batch is one split of one partition, and none is empty."""

    def wanted(self) -> Sequence[str]:
        return self.settings.wanted_splits()

    def columns(self) -> Sequence[Column]:
        return _COLUMNS

    def write(self, run: SplitRun) -> None:
        train: list[Sequence[Kept]] = []
        self.assemble(run, self._batches(run, train))
        if self.settings.openpi and train:
            write_json(run.output(NORM_STATS), norm_stats(self.settings.openpi, train, self.summaries))
        self.summaries.forget_the_unused()

    def _batches(self, run: SplitRun, train: list[Sequence[Kept]]) -> Iterator[list[Kept]]:
        import pyarrow as pa

        schema, filters = pa.schema((at.name, at.type) for at in self.columns()), Filters(self.settings)
        sizes: Counter[str] = Counter()
        for partition in sorted(run.partitions, key=natural):
            splits: dict[str, list[Kept]] = {}
            for upstream in sorted(run.built(partition), key=lambda each: natural(each[Rows.name].id)):
                with suppress(Filtered):  # One whose raw data is gone has met no filter yet.
                    episode = self._kept(upstream, filters)
                    episode.index = sizes[episode.split]
                    sizes[episode.split] += 1
                    splits.setdefault(episode.split, []).append(episode)
            for batch in splits.values():
                run.add(pa.Table.from_pylist(list(map(self._manifest_row, batch)), schema))
                if self.settings.openpi and batch[0].split == "train":
                    train += packs([replace(episode, upstream={}) for episode in batch])
                yield batch

    def _kept(self, upstream: Upstream, filters: Filters) -> Kept:
        built, rows, listed = upstream[Rows.name], filters.kept_rows(upstream), self.settings.listed_groups
        facts, own_split = built.facts(), built.receipts[WHOLE].values["split"]
        group = facts.get("group", built.id if facts.get("is_still") else facts["fingerprint"])
        split = listed.get(group) or (self.settings.split_of(group) if own_split == "train" else own_split)
        tasks, file = _tasks(facts["instructions"], rows), built.receipts[WHOLE].outputs[0]
        path, size = f"{built.out}/{file.path}", file.size * len(rows) // facts["rows"]
        return Kept(built.id, upstream, split, group, rows, tasks, path, size, f"{file.hash} {rows}")

    def _manifest_row(self, episode: Kept) -> dict[str, Any]:
        return {
            "id": episode.id,
            "split": episode.split,
            "group": episode.group,
            "fingerprint": episode.upstream[Rows.name].facts()["fingerprint"],
            "episode_index": episode.index,
            "frames": len(episode.rows),
            "instruction": episode.tasks[0],
        }


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="ascii")


def _tasks(runs: Sequence[tuple[int, str]], rows: range) -> list[str]:
    tasks: dict[str, None] = {}
    start = 0
    for length, text in runs:
        first = rows.start + max(0, -((rows.start - start) // rows.step)) * rows.step
        start += length
        if first < min(start, rows.stop):
            tasks[text] = None
    return list(tasks)
