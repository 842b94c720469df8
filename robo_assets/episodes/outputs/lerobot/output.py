"""The `lerobot` and `lerobot_v21` outputs: a clip per episode and camera, then the dataset around them."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING

import msgspec

from robo_assets.engine.errors import UsageError
from robo_assets.engine.splitter import SplitCheck, SplitRun, Splitter
from robo_assets.engine.step import Step
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.catalog import EpisodeSplitter
from robo_assets.episodes.outputs.depth import Depth
from robo_assets.episodes.outputs.lerobot.features import FOLDERS, INFO, Features
from robo_assets.episodes.outputs.lerobot.groot import modality
from robo_assets.episodes.outputs.lerobot.videos import Videos
from robo_assets.episodes.outputs.output import EpisodeOutput
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.record import Schema
from robo_assets.formats.lerobot import KINDS, MODALITY

if TYPE_CHECKING:
    from robo_assets.episodes.outputs.lerobot.writer import Writer

_METADATA = ("meta/*.jsonl", "meta/*.parquet", "meta/stats.json", MODALITY, KINDS, "meta/episodes/*/*.parquet")
_BULK = ("data/*/*.parquet", "videos/*/*/*.mp4")


class LeRobotOutput(EpisodeOutput):
    def steps(self) -> Sequence[Step[ListedEpisode]]:
        return [Videos(self.settings, self.cache, self.datasets)]

    def splitter(self) -> Splitter:
        return LeRobotSplits(self.settings, self.cache)

    def review(self, schema: Schema) -> Sequence[str]:
        features = Features(schema, self.settings)
        for name, size in features.sizes.items():
            if size[0] % 2 or size[1] % 2:
                even = [side + side % 2 for side in size]
                raise UsageError(f"{name} would be {list(size)}, and video needs even sides; set `size`, as to {even}")
        if self.settings.groot:
            modality(features, self.settings)
        if features.rate.denominator == 1:
            return ()
        return [f"The rate is {features.fps:g}. LeRobot trains on that, but some of its tools cut it to a whole number"]


class LeRobotSplits(EpisodeSplitter):
    description = "The LeRobot dataset of each split: numbered rows, video files, tasks and statistics."
    version = 3

    @cached_property
    def _writers(self) -> "dict[str, Writer]":
        """By split."""
        return {}

    def writer_class(self) -> "type[Writer]":
        from robo_assets.episodes.outputs.lerobot.v21 import Version21  # These import pyarrow.
        from robo_assets.episodes.outputs.lerobot.v30 import Version30

        return Version30 if self.settings.output == "lerobot" else Version21

    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        self.write_datasets(run, batches, train_folder="")

    def write_datasets(self, run: SplitRun, batches: Iterable[list[OutputEpisode]], train_folder: str) -> None:
        writers = self._writers
        for batch in batches:
            split, first = batch[0].split, batch[0]
            if split not in writers:
                folder, kind = train_folder if split == "train" else f"{split}/", self.writer_class()
                writers[split] = kind(run, self.settings, self.summaries, split, folder, first.id, first.read()[0])
            writers[split].add(batch)
        train = writers["train"].statistics() if "train" in writers else None
        for writer in writers.values():
            writer.finish(train or writer.statistics())

    def packed_steps(self) -> Sequence[str]:
        return [Videos.name, Depth.name] if self.settings.output == "lerobot" else []

    def save(self) -> object | None:
        """LeRobot 2.1 appends to its list of episodes, and so has a file without a key."""
        from robo_assets.episodes.outputs.lerobot.v30 import Version30

        writers = [writer for writer in self._writers.values() if isinstance(writer, Version30)]
        return [(writer.save(), writer.packed) for writer in writers] or None

    def resume(self, run: SplitRun, saved: msgspec.Raw) -> None:
        from robo_assets.episodes.outputs.lerobot.v30 import Packed, Version30
        from robo_assets.episodes.outputs.lerobot.writer import SavedWriter

        for common, packed in msgspec.msgpack.decode(saved, type=list[tuple[SavedWriter, Packed]]):
            writer = Version30.resumed(run, self.settings, self.summaries, common)
            writer.packed = packed
            self._writers[common.split] = writer

    def is_marker(self, relative: str) -> bool:
        return relative.endswith(INFO)

    def sweeps(self) -> Sequence[str]:
        own = (folder + pattern for folder in FOLDERS for pattern in (INFO, *_METADATA, *_BULK))
        return [*(pattern for pattern in own if pattern not in self.caches()), *super().sweeps()]

    def caches(self) -> Sequence[str]:
        """GR00T's. It also writes `stats.json` where there is none."""
        has_stats = self.settings.output == "lerobot" or self.settings.groot
        patterns = ["meta/relative_stats*.json", *([] if has_stats else ["meta/stats.json"])]
        return [folder + pattern for folder in FOLDERS for pattern in patterns]

    def checks(self) -> Sequence[SplitCheck]:
        description = "Indices have no gaps, timestamps are within LeRobot's tolerance, and videos hold their frames."
        return [*super().checks(), SplitCheck("lerobot_can_index", description, partial(_check, self))]


def _check(splits: LeRobotSplits) -> None:
    from robo_assets.episodes.outputs.lerobot.check import check_datasets

    check_datasets(splits.settings.out)
