"""The `rlds` output: a list of images per episode and camera, then the shards around them."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import SplitCheck, SplitRun, Splitter
from robo_assets.engine.step import Step
from robo_assets.episodes.outputs.catalog import EpisodeSplitter
from robo_assets.episodes.outputs.kept import Kept
from robo_assets.episodes.outputs.output import Output
from robo_assets.episodes.outputs.rlds.check import check_dataset
from robo_assets.episodes.outputs.rlds.fields import Fields
from robo_assets.episodes.outputs.rlds.images import Images
from robo_assets.episodes.outputs.rlds.writer import VERSION, Writer
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.take import Take
from robo_assets.formats.tfds import INFO

# Given one of these names and no version, TFDS looks for its own dataset. Its other names are long, or not of robots.
TFDS_OWN = {
    *("aloha_mobile", "bc_z", "bridge", "dobbe", "fmb", "jaco_play", "kuka", "mimic_play", "mt_opt", "robo_set"),
    *("robomimic_mg", "robomimic_mh", "robomimic_ph", "robonet", "roboturk", "taco_play", "tidybot", "toto", "viola"),
}


class Rlds(Output):
    def steps(self) -> Sequence[Step[Take]]:
        return [Images(self.settings)]

    def splitter(self) -> Splitter:
        return RldsSplits(tfds_name(self.name), self.settings, self.cache)

    def review(self, schema: Schema) -> Sequence[str]:
        Fields(schema, self.settings)
        warnings = ["`codec` does nothing here, since RLDS holds images and no video"] if self.settings.codec else []
        if (name := tfds_name(self.name)) != self.name:
            warnings.append(f"TFDS cannot open a dataset called {self.name!r}, so there it is {name!r}")
        if name in TFDS_OWN:
            warnings.append(f"TFDS has a {name!r} of its own, so give trainers this one as '{name}:{VERSION}'")
        return warnings


class RldsSplits(EpisodeSplitter):
    description = "The RLDS dataset: shards of each split, the files that TFDS opens it by, and OpenVLA's statistics."
    version = 1

    def __init__(self, name: str, settings: EpisodeSettings, cache: ListingCache) -> None:
        super().__init__(settings, cache)
        self.name = name

    def assemble(self, run: SplitRun, batches: Iterator[list[Kept]]) -> None:
        writer = Writer(run, self.name, self.settings, self.summaries)
        for batch in batches:
            writer.add(batch)
        writer.finish()

    def is_marker(self, relative: str) -> bool:
        return relative.endswith(f"/{INFO}")

    def sweeps(self) -> Sequence[str]:
        return [f"{self.name}/{VERSION}/*.tfrecord-*", *super().sweeps()]

    def names(self) -> Sequence[str]:
        return [self.name]

    def checks(self) -> Sequence[SplitCheck]:
        description = "Shards hold the listed number of records, and those hold every declared feature for every step."
        folder = self.settings.out / self.name / VERSION
        return [*super().checks(), SplitCheck("tfds_can_read", description, partial(check_dataset, folder))]


def tfds_name(name: str) -> str:
    """Lower case, digits and underscores, from a letter on. `manifest/` is taken."""
    name = re.sub("[^a-z0-9_]", "_", name.lower())
    return name if name[0].isalpha() and name != "manifest" else f"dataset_{name}"
