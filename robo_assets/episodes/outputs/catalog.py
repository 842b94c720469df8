"""The episodes of the output in their order, each with its split, and the manifest of them."""

import json
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitCheck, SplitRun, Splitter
from robo_assets.engine.state.ledger import no_collections
from robo_assets.engine.step import WHOLE, Column, Upstream
from robo_assets.episodes.copies import COPY_OF, Copies, candidates, check_manifest
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.instructions import embeddings_in
from robo_assets.episodes.measures.keep_ranges import KEEP_RANGES
from robo_assets.episodes.measures.step import COLUMNS, NUMBERS, Measures, black_cameras, measured, openpi_entry
from robo_assets.episodes.notes import Notes
from robo_assets.episodes.outputs.account import FILTERED, give_account
from robo_assets.episodes.outputs.openpi import NORM_STATS, norm_stats
from robo_assets.episodes.outputs.output_episode import OutputEpisode, natural, packs
from robo_assets.episodes.outputs.statistics import Summaries
from robo_assets.episodes.rows import Rows, has_file, read_rows, rows_hash
from robo_assets.episodes.settings import EpisodeSettings, paths_above
from robo_assets.episodes.splitting import own_group, split_of
from robo_assets.episodes.transforms.pieces import pieces

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("fingerprint", "string", "A hash of the state and the action, which survives renumbering and conversion."),
    Column("episode_index", "int64", "The episode's number in its split of the output."),
    Column("frames", "int64", "Its rows in the output."),
    Column("instruction", "string", "The first task in words, which may be empty."),
    Column(COPY_OF, "string", "The id of the episode that it is a copy of, if it is one."),
    *COLUMNS,
    Column("input", "string", "The path under `raw` of the dataset that it came from."),
)


class EpisodeSplitter(Splitter):
    """Writes the manifest, and has the output write the rest."""

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        self.settings, self.summaries = settings, Summaries(cache.folder / "summaries")

    @abstractmethod
    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        """Writes the trainer's files. Each batch is one split of one partition, and none is empty."""

    def wanted(self) -> Sequence[str]:
        return self.settings.wanted_splits()

    def columns(self) -> Sequence[Column]:
        return _COLUMNS

    def reads(self) -> Sequence[Path]:
        return self.settings.marks_home.files()

    def sweeps(self) -> Sequence[str]:
        return [FILTERED, NORM_STATS, KEEP_RANGES]

    def checks(self) -> Sequence[SplitCheck]:
        description = "No episode stands in one of the source's own splits and, as a copy, in another."
        return [SplitCheck("no_copies_across_splits", description, partial(check_manifest, self.settings.out))]

    @no_collections()
    def write(self, run: SplitRun) -> None:
        settings, filters = self.settings, Filters(self.settings)
        copies = Copies(candidates(chain(chain.from_iterable(_wanted(run, filters)), _skipped(run, filters)), settings))
        train: list[Sequence[OutputEpisode]] = []
        splits, ranges, black = dict[str, str](), dict[str, list[list[int]]](), Counter[str]()
        unmet, tasks, notes = set(settings.listed_groups), set[str](), Notes()
        unused, embeddings = {text.strip() for text in settings.instructions}, set[str]()

        def batches() -> Iterator[list[OutputEpisode]]:
            for batch in self._batches(run, filters, copies):
                splits.update((episode.id, episode.split) for episode in batch)
                unmet.difference_update(episode.group for episode in batch)
                unmet.difference_update(path for episode in batch if unmet for path in paths_above(episode.id)[1:])
                unused.difference_update(text.strip() for episode in batch if unused for _, text in _recorded(episode))
                if filters.corrects_any and batch[0].file:
                    embeddings.update(embeddings_in(read_rows(Path(batch[0].file))[0]))
                tasks.update(task.strip() for episode in batch for task in episode.tasks)
                for episode in batch:
                    own = episode.upstream[Rows.name].facts().get("notes", ())
                    measures = episode.upstream.get(Measures.name)
                    notes.add(episode.id, own, measures.facts(NUMBERS) if measures else {})
                    black.update(black_cameras(measures) if measures else ())
                if settings.keep_ranges_column:
                    ranges.update(openpi_entry(at.upstream[Measures.name], at.rows) for at in batch)
                if settings.openpi and batch[0].split == "train":
                    train.extend(packs([replace(episode, upstream={}) for episode in batch]))
                yield batch

        self.assemble(run, batches())
        if settings.openpi and train:
            write_json(run.output(NORM_STATS), norm_stats(settings.openpi, train, self.summaries))
        if settings.keep_ranges_column:
            run.output(KEEP_RANGES).write_text(json.dumps(ranges), encoding="ascii")
        for name, count in sorted(black.items()):
            run.note(f"{name} is black throughout {count:,} of {counted(len(splits), 'episodes')}")
        if unmet:
            groups = f"values of {settings.group_by}" if settings.group_by else "fingerprints unless `group_by` is set"
            run.note(f"No episode is in the listed groups {first_few(sorted(unmet))}. Groups are {groups}")
        if unused:
            run.warn(f"`instructions` corrects {first_few(sorted(map(repr, unused)), 3)}, which no episode here has")
        if embeddings:
            run.warn(f"Not carried: {', '.join(sorted(embeddings))} (made from instructions that have been corrected)")
        for line in notes.lines():
            run.warn(line)
        if splits and not tasks - {""}:
            run.warn("no episode says what its task is, so every instruction is empty; `instruction` gives them one")
        for note in copies.notes(settings.drop_duplicates, splits):
            run.note(note)
        for warning in copies.warnings(set(splits.values())):
            run.warn(warning)
        give_account(run, filters, copies.left_out(settings.drop_duplicates))
        self.summaries.forget_the_unused()

    def _batches(self, run: SplitRun, filters: Filters, copies: Copies) -> Iterator[list[OutputEpisode]]:
        import pyarrow as pa

        schema, sizes = pa.schema((at.name, at.type) for at in self.columns()), Counter[str]()
        dropped = copies.left_out(self.settings.drop_duplicates)
        for wanted in _wanted(run, filters):
            splits: dict[str, list[OutputEpisode]] = {}
            for episode in (self._kept(at, filters, copies) for at in wanted if at[Rows.name].id not in dropped):
                episode.index = sizes[episode.split]
                sizes[episode.split] += 1
                splits.setdefault(episode.split, []).append(episode)
            for batch in splits.values():
                rows = [self._manifest_row(episode) | {COPY_OF: copies.original.get(episode.id)} for episode in batch]
                run.add(pa.Table.from_pylist(rows, schema))
                yield batch

    def _kept(self, upstream: Upstream, filters: Filters, copies: Copies) -> OutputEpisode:
        built, rows = upstream[Rows.name], filters.trimmed(upstream)
        facts, runs = built.facts(), filters.instructions(upstream)
        group = copies.group.get(built.id) or own_group(built, self.settings)
        split = split_of(built, group, self.settings)
        corrections = () if runs == list(map(tuple, facts["instructions"])) else runs
        path, size = "", 0
        if has_file(built):
            file = built.receipts[WHOLE].outputs[0]
            path, size = f"{built.out}/{file.path}", file.size * len(rows) // facts["rows"]
        key = f"{rows_hash(built)} {rows}" + (f" {corrections!r}" if filters.corrects_any else "")
        key += "" if len(rows) == facts["rows"] else " with its end flags"
        tasks, keeps_embeddings = tasks_in(runs, rows), not filters.corrects_any
        return OutputEpisode(
            built.id, upstream, split, group, rows, tasks, path, size, key, corrections, keeps_embeddings
        )

    def _manifest_row(self, episode: OutputEpisode) -> dict[str, Any]:
        return {
            "id": episode.id,
            "split": episode.split,
            "group": episode.group,
            "fingerprint": episode.upstream[Rows.name].facts()["fingerprint"],
            "episode_index": episode.index,
            "frames": len(episode.rows),
            "instruction": episode.tasks[0],
            "input": _input_of(episode) if episode.file else "",
            **(measured(episode.upstream[Measures.name]) if Measures.name in episode.upstream else {}),
        }


def _wanted(run: SplitRun, filters: Filters) -> Iterator[list[Upstream]]:
    """Each partition's episodes in order. A mark may be newer than the steps' look at them."""
    for partition in sorted(run.partitions, key=natural):
        episodes = (piece for upstream in run.built(partition) for piece in pieces(upstream))
        wanted = (upstream for upstream in episodes if not filters.objection(upstream))
        yield sorted(wanted, key=lambda each: natural(each[Rows.name].id))


def _skipped(run: SplitRun, filters: Filters) -> Iterator[Upstream]:
    """The copies that were not encoded. They follow all others, so that none is taken for an original."""
    for partition in sorted(run.partitions, key=natural):
        for upstream in run.skipped(partition):
            yield from (piece for piece in pieces(upstream) if not filters.objection(piece))


def _recorded(episode: OutputEpisode) -> list[tuple[int, str]]:
    return list(episode.upstream[Rows.name].facts()["instructions"])


def _input_of(episode: OutputEpisode) -> str:
    """Rows that do not say lie in a folder that is named after their partition, which starts with it."""
    rows = episode.upstream[Rows.name]
    return rows.facts().get("input") or unquote(rows.path().split("/")[1]).rpartition("/")[0]


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n", encoding="ascii")


def tasks_in(runs: Sequence[tuple[int, str]], rows: range) -> list[str]:
    tasks: dict[str, None] = {}
    start = 0
    for length, text in runs:
        first = rows.start + max(0, -((rows.start - start) // rows.step)) * rows.step
        start += length
        if first < min(start, rows.stop):
            tasks[text] = None
    return list(tasks)
