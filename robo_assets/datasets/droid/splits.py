"""The last asset: the manifest, each split's list of training windows, and `stat.json`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.datasets.droid.annotations import AnnotationStep, group_of
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.states import start_states
from robo_assets.datasets.droid.videos import ROWS, DroidVideos
from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Upstream
from robo_assets.episodes.copies import COPY_OF, Copies, candidates
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.measures.step import COLUMNS, Measures, measured
from robo_assets.episodes.outputs.account import give_account
from robo_assets.episodes.outputs.ctrl_world.layout import episode_number
from robo_assets.episodes.outputs.ctrl_world.lists import window_count, write_lists
from robo_assets.episodes.outputs.ctrl_world.stats import STAT_FILE, write_stat
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.transforms.pieces import pieces

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("frames", "int64", "Frames per camera."),
    Column("success", "bool", "False if the episode is marked as failed."),
    Column("instruction", "string", "The task in words, which may be empty."),
    Column("annotation", "string", "The annotation's path, relative to the output folder."),
)
_FINGERPRINTED = (
    Column("fingerprint", "string", "A hash of the state and the action, which survives renumbering and conversion."),
    Column(COPY_OF, "string", "The id of the episode that it is a copy of, if it is one."),
)


class DroidSplitter(Splitter):
    description = "The manifest of episodes, each split's shuffled training windows, and the range of the states."
    version = 1
    imports = {STAT_FILE: "stat_file"}

    def __init__(self, settings: DroidSettings, cache: ListingCache) -> None:
        self.settings, self.cache = settings, cache

    def follows_seed(self) -> bool:
        return self.settings.has_seeded_splits

    def wanted(self) -> Sequence[str]:
        return self.settings.wanted_splits()

    def renumbering_advice(self) -> str | None:
        if self.settings.split_by_fingerprint or self.settings.group_by not in (None, "episode_index"):
            return None
        return "`group_by` with a column such as `building` keeps them in place, and so does `split_by_fingerprint`"

    def reads(self) -> Sequence[Path]:
        marks = self.settings.as_episodes.marks_home.files() if self.settings.needs_fingerprints else []
        return list(filter(None, [self.settings.stat_file, *marks]))

    def columns(self) -> Sequence[Column]:
        fingerprinted = _FINGERPRINTED if self.settings.needs_fingerprints else ()
        return [*_COLUMNS, *fingerprinted, *(COLUMNS if self.settings.measures else ())]

    def write(self, run: SplitRun) -> None:
        import pyarrow as pa

        schema = pa.schema((column.name, column.type) for column in self.columns())
        copies = _find_copies(run) if self.settings.needs_fingerprints else Copies(())
        dropped = copies.left_out(self.settings.drop_duplicates)
        windows: dict[str, dict[int, int]] = {split: {} for split in self.wanted()}
        widths: dict[int, str] = {}
        blocks: list[Path] = []
        for partition in run.partitions:
            episodes = [each for each in _episodes(run, partition) if each[AnnotationStep.name].id not in dropped]
            rows = [self._manifest_row(episode, copies) for episode in episodes]
            run.add(pa.Table.from_pylist(rows, schema))
            for row, episode in zip(rows, episodes, strict=True):
                windows.setdefault(row["split"], {})[episode_number(row["id"])] = window_count(row["frames"])
                widths.setdefault(episode[AnnotationStep.name].facts()["state_width"], row["id"])
            if len(widths) > 1:
                found = " and ".join(f"{width} numbers in episode {episode}" for width, episode in widths.items())
                raise UsageError(f"`states` has {found}; declare the columns' shapes in meta/info.json and build again")
            train = [
                built[AnnotationStep.name] for row, built in zip(rows, episodes, strict=True) if row["split"] == "train"
            ]
            if train and not self.settings.stat_file:
                # The tails to keep depend on the total, which is known only at the end.
                blocks.append(run.scratch / f"{len(blocks)}.npy")
                np.save(blocks[-1], start_states(partition, train, self.cache))
        write_lists(run, windows, self.settings.split_seed)
        starts = sum(windows.get("train", {}).values())
        write_stat(run, self.settings.stat_file, map(np.load, blocks), starts, next(iter(widths), None))
        if not self.follows_seed() and not windows["val"]:
            run.note("No built episode has an id that ends in 99. For a val split, set `group_by` or `val_groups`.")
        if self.settings.needs_fingerprints:
            self._account(run, copies, windows)

    def _account(self, run: SplitRun, copies: Copies, windows: Mapping[str, Mapping[int, int]]) -> None:
        splits = {number: split for split, counts in windows.items() for number in counts}
        dropped = copies.left_out(self.settings.drop_duplicates)
        pairs = ((name, first) for name, first in copies.original.items() if name not in dropped)
        apart = [
            f"{name} = {first}"
            for name, first in pairs
            if splits[episode_number(name)] != splits[episode_number(first)]
        ]
        if apart:
            found = f"Two splits share {counted(len(apart), 'episodes')} ({first_few(apart)})"
            run.note(f"{found}; `split_by_fingerprint` or `drop_duplicates` would end that")
        else:
            for note in copies.notes(self.settings.drop_duplicates):
                run.note(note)
        for warning in copies.warnings(set(splits.values())):
            run.warn(warning)
        give_account(run, Filters(self.settings.as_episodes), dropped)

    def _manifest_row(self, episode: Upstream, copies: Copies) -> dict[str, Any]:
        annotation = episode[AnnotationStep.name]
        path = annotation.path()
        row = {
            "id": annotation.id,
            "split": path.split("/")[1],
            "group": group_of(episode, self.settings),
            "frames": annotation.counts()["frames"],
            "success": episode[DroidVideos.name].facts(ROWS)["success"],
            "instruction": annotation.receipts[WHOLE].values["instruction"],
            "annotation": path,
        }
        if Rows.name in episode:
            row |= {"fingerprint": episode[Rows.name].facts()["fingerprint"], COPY_OF: copies.original.get(row["id"])}
        return row | measured(episode[Measures.name]) if Measures.name in episode else row


def _episodes(run: SplitRun, partition: str) -> list[Upstream]:
    return [episode for recording in run.built(partition) for episode in pieces(recording)]


def _find_copies(run: SplitRun) -> Copies:
    found = (each for partition in run.partitions for each in candidates(_episodes(run, partition)))
    return Copies(sorted(found, key=lambda each: natural(each.id)))
