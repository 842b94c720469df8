"""The `rlds` output: a list of images per episode and camera, then the shards around them."""

from collections.abc import Iterator, Sequence
from functools import partial

import msgspec

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import SplitCheck, SplitRun, Splitter
from robo_assets.engine.step import Step
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.catalog import EpisodeSplitter
from robo_assets.episodes.outputs.depth import Depth
from robo_assets.episodes.outputs.output import EpisodeOutput
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.outputs.rlds.check import check_dataset
from robo_assets.episodes.outputs.rlds.fields import Fields
from robo_assets.episodes.outputs.rlds.images import Images
from robo_assets.episodes.outputs.rlds.names import TFDS_OWN, tfds_name
from robo_assets.episodes.outputs.rlds.writer import VERSION, RldsWriter, SavedShards, is_libero
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.formats.tfds import INFO


class RldsOutput(EpisodeOutput):
    def steps(self) -> Sequence[Step[ListedEpisode]]:
        return [Images(self.settings)]

    def splitter(self) -> Splitter:
        return RldsSplits(tfds_name(self.name), self.settings, self.cache)

    def review(self, schema: Schema) -> Sequence[str]:
        Fields(schema, self.settings)
        warnings = ["`codec` does nothing here, since RLDS holds images and no video"] if self.settings.codec else []
        name = tfds_name(self.name)
        if name != self.name:
            problem = "has a dataset of its own" if self.name.lower() in TFDS_OWN else "cannot open a dataset"
            warnings.append(f"TFDS {problem} called {self.name!r}, so give trainers this one as {name!r}")
        if schema.modality:
            warnings.append(
                "Not carried: meta/modality.json (RLDS has no place for it, but for the names that it gives)"
            )
        if is_libero(schema) and not self.settings.has_transforms:
            warnings.append(
                "LIBERO's gripper is -1 open and +1 closed, and OpenVLA and Octo want 1 open and 0 closed. "
                "docs/transforms.md has the recipe, under LIBERO for OpenVLA"
            )
        return warnings


class RldsSplits(EpisodeSplitter):
    description = "The RLDS dataset: shards of each split, the files that TFDS opens it by, and OpenVLA's statistics."
    version = 3

    def __init__(self, name: str, settings: EpisodeSettings, cache: ListingCache) -> None:
        super().__init__(settings, cache)
        self.name = name
        self._writer: RldsWriter | None = None

    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        self._writer = self._writer or RldsWriter(run, self.name, self.settings, self.summaries)
        for batch in batches:
            self._writer.add(batch)
        self._writer.finish()

    def save(self) -> SavedShards | None:
        return self._writer.save() if self._writer else None

    def resume(self, run: SplitRun, saved: msgspec.Raw) -> None:
        self._writer = RldsWriter(run, self.name, self.settings, self.summaries)
        self._writer.resume(msgspec.msgpack.decode(saved, type=SavedShards))

    def packed_steps(self) -> Sequence[str]:
        return [Images.name, Depth.name]

    def is_marker(self, relative: str) -> bool:
        return relative.endswith(f"/{INFO}")

    def sweeps(self) -> Sequence[str]:
        return [f"{self.name}/{VERSION}/*.tfrecord-*", *super().sweeps()]

    def caches(self) -> Sequence[str]:
        return [f"*/{VERSION}/dataset_statistics_*.json"]

    def trusted_caches(self) -> Sequence[str]:
        """Their names follow the description, which follows the content."""
        return ()

    def names(self) -> Sequence[str]:
        return [self.name]

    def checks(self) -> Sequence[SplitCheck]:
        description = "Shards hold the listed number of records, and those hold every declared feature for every step."
        folder = self.settings.out / self.name / VERSION
        return [*super().checks(), SplitCheck("tfds_can_read", description, partial(check_dataset, folder))]
