"""The `lerobot_v21` output once `vae` is set."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from robo_assets.engine.errors import RunFailed, UsageError, first_few, unknown
from robo_assets.engine.splitter import SplitRun, Splitter
from robo_assets.engine.step import Step
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lerobot.features import Features
from robo_assets.episodes.outputs.lerobot.output import LeRobotOutput, LeRobotSplits
from robo_assets.episodes.outputs.lingbot.files import LatentFiles
from robo_assets.episodes.outputs.lingbot.latents import Latents
from robo_assets.episodes.outputs.lingbot.texts import WanTexts
from robo_assets.episodes.outputs.output_episode import OutputEpisode
from robo_assets.episodes.record import Schema
from robo_assets.media.encoders.diffusers_vaes import ImageVae

if TYPE_CHECKING:
    from robo_assets.episodes.outputs.lerobot.writer import Writer


class LingBot(LeRobotOutput):
    def steps(self) -> Sequence[Step[ListedEpisode]]:
        texts = [WanTexts(self.settings, self.cache)] if self.settings.text_encoder else []
        return [*super().steps(), Latents(self.settings, self.cache), *texts, LatentFiles(self.settings)]

    def splitter(self) -> Splitter:
        return LingBotSplits(self.settings, self.cache)

    def review(self, schema: Schema) -> Sequence[str]:
        settings, warnings = self.settings, list(super().review(schema))
        if not schema.cameras:
            raise UsageError("`vae` is set, and the episodes have no camera to encode")
        for name in settings.latent_size if isinstance(settings.latent_size, dict) else ():
            if name not in schema.cameras:
                problem = unknown("camera", name, schema.cameras)
                raise UsageError(f"`latent_size`: {problem}. The source has {first_few(list(schema.cameras), 40)}")
        if not settings.text_encoder:
            warnings.append("Without `text_encoder` the latent files lack text_emb, which LingBot-VA needs")
        if "action" not in Features(schema, settings).columns:
            warnings.append("LingBot-VA needs a column called `action`; see `action_columns` and `rename`")
        return [*warnings, *self._review_model(schema)]

    def _review_model(self, schema: Schema) -> list[str]:
        step = Latents(self.settings, self.cache)
        try:
            model = step.model
        except RunFailed:  # The step reports it, and the steps before it can still run.
            return []
        if isinstance(model, ImageVae):
            raise UsageError(f'{step.vae} is an image VAE, and LingBot-VA reads Wan\'s; output = "ctrl_world" takes it')
        for name, view in schema.cameras.items():
            model.require_fit(step.size(name, view), name, "latent_size")
        if (model.channels, model.frames_per_latent) == (48, 4):
            return []
        found = f"{model.channels} channels for every {model.frames_per_latent}"
        return [f"LingBot-VA's released models take 48 channels for every 4 frames, and {step.vae} gives {found}"]


class LingBotSplits(LeRobotSplits):
    description = "The LeRobot dataset of each split, with LingBot-VA's `action_config` and latent files."

    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        """LingBot-VA trains on every dataset under its path, so no held-out split may lie inside the train split."""
        every_batch: Iterable[list[OutputEpisode]] = batches
        holds_out = any(split != "train" for split in self.wanted())
        if not holds_out:  # The source may have splits of its own.
            every_batch = list(batches)
            holds_out = any(batch[0].split != "train" for batch in every_batch)
        self.write_datasets(run, every_batch, "train/" if holds_out else "")
        if holds_out:
            run.note("The train split is in train/, apart from what is held out: that is LingBot-VA's dataset_path")

    def writer_class(self) -> type[Writer]:
        from robo_assets.episodes.outputs.lingbot.writer import LingBotWriter  # It imports pyarrow.

        return LingBotWriter
