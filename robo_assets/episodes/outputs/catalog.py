"""The episodes of the output in their order, each with its split, and the manifest of them."""

import json
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

import msgspec

from robo_assets import __version__
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitCheck, SplitRun, Splitter
from robo_assets.engine.state.ledger import no_collections
from robo_assets.engine.step import WHOLE, Column, Upstream
from robo_assets.episodes.copies import COPY_OF, Candidate, Copies, candidates, check_manifest
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.measures.keep_ranges import KEEP_RANGES
from robo_assets.episodes.measures.step import COLUMNS, Measures, measured
from robo_assets.episodes.outputs.account import FILTERED, give_account
from robo_assets.episodes.outputs.checkpoint import Checkpoint, as_bytes, read_checkpoint
from robo_assets.episodes.outputs.observations import Observations
from robo_assets.episodes.outputs.openpi import NORM_STATS, norm_stats
from robo_assets.episodes.outputs.output_episode import OutputEpisode, natural
from robo_assets.episodes.outputs.statistics import Summaries
from robo_assets.episodes.rows import Rows, has_file, rows_hash
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.splitting import own_group, split_of
from robo_assets.episodes.transforms.pieces import pieces

if TYPE_CHECKING:
    import pyarrow as pa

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


@dataclass
class _Pass:
    """One run of a splitter, as far as it has come."""

    run: SplitRun
    filters: Filters
    key: str
    """Stands for all that shapes the output beside the ledgers."""
    partitions: list[tuple[str, str]]
    """In the output's order, each with its version."""
    candidates: list[Candidate]
    before_last: int
    """How many of `candidates` the partitions before the last one have."""
    copies: Copies
    observations: Observations
    manifest: list["pa.Table"]
    start: int = 0
    """How many of `partitions` a checkpoint stands for."""

    @property
    def copies_hash(self) -> str:
        return hash_value([self.copies.original, self.copies.group, self.copies.leaks])


class EpisodeSplitter(Splitter):
    """Writes the manifest, and has the output write the rest."""

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        self.settings, self.summaries = settings, Summaries(cache.folder / "summaries")
        self._cache, self._checkpoint_file = cache, cache.folder / "checkpoint.msgpack"

    @abstractmethod
    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        """Writes the trainer's files. Each batch is one split of one partition, and none is empty."""

    def save(self) -> object | None:
        """Between batches, all that `assemble` knows, for `resume`. Only if its files so far all have keys."""
        return None

    def resume(self, run: SplitRun, saved: msgspec.Raw) -> None:
        """Before `assemble`, which then gets only the later batches. `saved` is MessagePack."""
        raise NotImplementedError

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
        settings, state = self.settings, self._start(run)
        self.assemble(run, self._batches(state))
        observed = state.observations
        if settings.openpi and observed.train_packs:
            write_json(run.output(NORM_STATS), norm_stats(settings.openpi, observed.train_packs, self.summaries))
        if settings.keep_ranges_column:
            run.output(KEEP_RANGES).write_text(json.dumps(observed.keep_ranges), encoding="ascii")
        observed.report(run, settings, state.copies)
        give_account(run, state.filters, state.copies.left_out(settings.drop_duplicates), self._cache, state.key)
        self.summaries.forget_the_unused()

    def _start(self, run: SplitRun) -> _Pass:
        """Finds the copies, and goes on from the checkpoint if that still counts."""
        settings, filters = self.settings, Filters(self.settings)
        key = hash_value(
            [__version__, self.version, settings.model_dump(mode="json"), repr(filters.marks), *self.names()]
        )
        partitions = [(name, run.version(name)) for name in sorted(run.partitions, key=natural)]
        checkpoint = read_checkpoint(self._checkpoint_file, key, partitions[:-1])
        covered, found = (len(checkpoint.partitions), checkpoint.candidates) if checkpoint else (0, [])
        before_last = 0
        for name, _ in partitions[covered:]:
            before_last = len(found)
            found += candidates(_wanted(run, name, filters), settings)
        copies = Copies(chain(found, candidates(_skipped(run, filters), settings)))
        state = _Pass(run, filters, key, partitions, found, before_last, copies, Observations.before_any(settings), [])
        if (
            checkpoint
            and checkpoint.copies == state.copies_hash
            and self.summaries.has_all(checkpoint.summaries)
            and run.reuse_all(checkpoint.files)
        ):
            state.start, state.observations = covered, checkpoint.observations
            state.manifest = list(checkpoint.manifest_tables())
            for table in state.manifest:
                run.add(table)
            self.summaries.use(checkpoint.summaries)
            self.resume(run, checkpoint.writers)
        return state

    def _batches(self, state: _Pass) -> Iterator[list[OutputEpisode]]:
        import pyarrow as pa

        filters, copies, sizes = state.filters, state.copies, state.observations.sizes
        schema = pa.schema((column.name, column.type) for column in self.columns())
        dropped, last = copies.left_out(self.settings.drop_duplicates), len(state.partitions) - 1
        for number in range(state.start, last + 1):
            if state.start < number == last:
                self._write_checkpoint(state)
            splits: dict[str, list[OutputEpisode]] = {}
            for upstream in _wanted(state.run, state.partitions[number][0], filters):
                if upstream[Rows.name].id not in dropped:
                    episode = self._output_episode(upstream, filters, copies)
                    episode.index = sizes.get(episode.split, 0)
                    sizes[episode.split] = episode.index + 1
                    splits.setdefault(episode.split, []).append(episode)
            for batch in splits.values():
                rows = [self._manifest_row(episode) | {COPY_OF: copies.original.get(episode.id)} for episode in batch]
                state.manifest.append(pa.Table.from_pylist(rows, schema))
                state.run.add(state.manifest[-1])
                state.observations.add(batch, filters, copies)
                yield batch

    def _write_checkpoint(self, state: _Pass) -> None:
        writers = self.save() if state.manifest else None
        if writers is not None:
            Checkpoint(
                key=state.key,
                partitions=state.partitions[:-1],
                candidates=state.candidates[: state.before_last],
                copies=state.copies_hash,
                observations=state.observations,
                manifest=as_bytes(state.manifest),
                files=state.run.keyed_files(),
                summaries=self.summaries.names_in_use(),
                writers=msgspec.Raw(msgspec.msgpack.encode(writers)),
            ).write(self._checkpoint_file)

    def _output_episode(self, upstream: Upstream, filters: Filters, copies: Copies) -> OutputEpisode:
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


def _wanted(run: SplitRun, partition: str, filters: Filters) -> list[Upstream]:
    """Its episodes in order. A mark may be newer than the steps' look at them."""
    episodes = (piece for upstream in run.built(partition) for piece in pieces(upstream))
    wanted = (upstream for upstream in episodes if not filters.objection(upstream))
    return sorted(wanted, key=lambda each: natural(each[Rows.name].id))


def _skipped(run: SplitRun, filters: Filters) -> Iterator[Upstream]:
    """The copies that were not encoded. They follow all others, so that none is taken for an original."""
    for partition in sorted(run.partitions, key=natural):
        for upstream in run.skipped(partition):
            yield from (piece for piece in pieces(upstream) if not filters.objection(piece))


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
