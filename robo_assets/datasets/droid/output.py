"""The Ctrl-World output with this kind's assets and manifest. Filters act on annotations, and spare the media."""

from collections.abc import Sequence
from typing import Any

from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.splitter import SplitCheck
from robo_assets.engine.step import Column, Step
from robo_assets.episodes.filters import TrimsOnly, is_successful
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.ctrl_world.annotation_step import AnnotationStep
from robo_assets.episodes.outputs.ctrl_world.output import CtrlWorld, CtrlWorldSplits
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.quality import MEASURES


class DroidOutput(CtrlWorld):
    draws_by_id = True

    def steps(self) -> Sequence[Step[ListedEpisode]]:
        media = self.media_steps()
        for step in media:
            step.filters = TrimsOnly(self.settings)
        return [*media, AnnotationStep(self.settings)]

    def splitter(self) -> CtrlWorldSplits:
        return DroidSplits(self.settings, self.cache)


class DroidSplits(CtrlWorldSplits):
    settings: DroidSettings
    description = "The manifest of episodes, each split's shuffled training windows, and the range of the states."

    def columns(self) -> Sequence[Column]:
        known = {column.name: column for column in super().columns()}
        known["success"] = Column("success", "bool", "False if the episode is marked as failed.")
        names = ["id", "split", "group", "frames", "success", "instruction", "annotation"]
        names += ["fingerprint", "copy_of"] if self.settings.stores_rows else []
        names += MEASURES if self.settings.measures else []
        return [known[name] for name in names]

    def _manifest_row(self, episode: OutputEpisode) -> dict[str, Any]:
        return super()._manifest_row(episode) | {"success": is_successful(episode.upstream)}

    def checks(self) -> Sequence[SplitCheck]:
        """Splits by id may part copies, which a note then says."""
        return [check for check in super().checks() if check.name != "no_copies_across_splits"]

    def renumbering_advice(self) -> str | None:
        if self.settings.splits_by_id or self.settings.group_by == "episode_index":
            return "`group_by` with a column such as `building` keeps them in place, and so does `split_by_fingerprint`"
        return None
