"""The `ctrl_world` output: videos and latents per episode and camera, then the annotations and lists around them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import UsageError, first_few
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import SplitCheck, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Step
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.catalog import EpisodeSplitter
from robo_assets.episodes.outputs.ctrl_world.annotation import render
from robo_assets.episodes.outputs.ctrl_world.cameras import common_size
from robo_assets.episodes.outputs.ctrl_world.check import check_dataset
from robo_assets.episodes.outputs.ctrl_world.keys import Keys
from robo_assets.episodes.outputs.ctrl_world.latents import CtrlWorldLatents
from robo_assets.episodes.outputs.ctrl_world.layout import SAMPLES, annotation_path, episode_number
from robo_assets.episodes.outputs.ctrl_world.lists import window_count, write_lists
from robo_assets.episodes.outputs.ctrl_world.stats import STAT_FILE, write_stat
from robo_assets.episodes.outputs.ctrl_world.trainer import trainer_warnings
from robo_assets.episodes.outputs.ctrl_world.videos import CtrlWorldVideos
from robo_assets.episodes.outputs.output import EpisodeOutput
from robo_assets.episodes.outputs.output_episode import OutputEpisode, packs
from robo_assets.episodes.outputs.statistics import Arrays, read_summary
from robo_assets.episodes.record import Schema
from robo_assets.episodes.rows import Rows

ANNOTATION = Column("annotation", "string", "The annotation's path, relative to the output folder.")
_ANNOTATION_VERSION = 1
_SHAPING = {"rename", "state_columns", "other_columns", "latents", "frame_step"}


class CtrlWorld(EpisodeOutput):
    def steps(self) -> Sequence[Step[ListedEpisode]]:
        return [CtrlWorldVideos(self.settings, self.datasets), *filter(None, [self._latents()])]

    def _latents(self) -> CtrlWorldLatents | None:
        return CtrlWorldLatents(self.settings, self.cache, self.datasets) if self.settings.latents else None

    def splitter(self) -> Splitter:
        return CtrlWorldSplits(self.settings, self.cache)

    def review(self, schema: Schema) -> Sequence[str]:
        settings, keys, warnings = self.settings, Keys(schema, self.settings), []
        if not schema.cameras:
            raise UsageError("Ctrl-World is a model of video, and these episodes have no camera")
        if not keys.state:
            raise UsageError("Ctrl-World is driven by the robot's state, so set `state_columns`")
        size = common_size(schema, settings)
        odd = [name for name, view in schema.cameras.items() if settings.frame_size(name, view) != size]
        if odd and not settings.size:
            warnings.append(
                f"All cameras need one size, in multiples of 8, so {first_few(odd)} will be {list(size)}; see `size`"
            )
        if keys.left_out:
            reason = "an annotation holds only the state, the action and the numbers that `other_columns` names"
            warnings.append(f"Not carried: {', '.join(keys.left_out)} ({reason})")
        cameras = len(schema.cameras)
        return [*warnings, *trainer_warnings(keys.is_droid, cameras, size, settings.frame_step, self._latents())]


class CtrlWorldSplits(EpisodeSplitter):
    description = "Each episode's annotation, each split's shuffled training windows, and the range of the states."
    version = 2
    imports = {STAT_FILE: "stat_file"}

    def assemble(self, run: SplitRun, batches: Iterator[list[OutputEpisode]]) -> None:
        windows: dict[str, dict[int, int]] = {split: {} for split in ("train", "val", *self.wanted())}
        shaping = hash_value([_ANNOTATION_VERSION, self.settings.model_dump(mode="json", include=_SHAPING)])
        ids, widths, blocks = dict[int, str](), dict[str, tuple[int, str]](), list[Path]()
        for batch in batches:
            for episode in batch:
                if ids.setdefault(number := episode_number(episode.id), episode.id) != episode.id:
                    raise UsageError(f"episodes {ids[number]} and {episode.id} hash to one number; rename either")
                windows.setdefault(episode.split, {})[number] = window_count(len(episode.rows))
                if (schema := episode.upstream[Rows.name].receipts[WHOLE].values["schema"]) not in widths:
                    widths[schema] = self._states(episode).shape[1], episode.id
                path, key = annotation_path(episode.split, number), f"{shaping} {number} {episode.key}"
                if not run.reuse(path, key):
                    run.output(path, key).write_bytes(self._annotation(episode, number))
            if len(found := dict(widths.values())) > 1:
                sizes = " and ".join(f"{width} numbers in episode {name}" for width, name in found.items())
                raise UsageError(f"`states` has {sizes}. If the raw data of one is gone, build with --retire-missing")
            for pack in packs(batch) if batch[0].split == "train" and not self.settings.stat_file else ():
                blocks.append(self.summaries.get([shaping, [at.key for at in pack]], partial(self._starts, pack)))
        write_lists(run, windows, self.settings.split_seed)
        starts = (read_summary(path, "")["starts"] for path in blocks)
        width = next(iter(dict(widths.values())), None)
        write_stat(run, self.settings.stat_file, starts, sum(windows["train"].values()), width)
        if "val" not in self.wanted() and not windows["val"]:
            run.note("Ctrl-World's trainer validates on `val`, which is empty; set `val_share` or `val_groups`")

    def _annotation(self, kept: OutputEpisode, number: int) -> bytes:
        schema, episode = replace(kept, rows=range(kept.rows.start, kept.rows.stop)).read()
        found, text = Keys(schema, self.settings).trajectory(episode), next(filter(str.strip, kept.tasks), "")
        return render(number, text, found, len(schema.cameras), self.settings)

    def _states(self, kept: OutputEpisode) -> np.ndarray:
        schema, episode = kept.read()
        return Keys(schema, self.settings).states(episode)

    def _starts(self, pack: Sequence[OutputEpisode]) -> Mapping[str, Arrays]:
        return {"": {"starts": np.concatenate([self._states(at)[: window_count(len(at.rows))] for at in pack])}}

    def _manifest_row(self, episode: OutputEpisode) -> dict[str, Any]:
        number = episode_number(episode.id)
        own = {"episode_index": number, "annotation": annotation_path(episode.split, number)}
        return super()._manifest_row(episode) | own

    def columns(self) -> Sequence[Column]:
        numbered = Column("episode_index", "int64", "Its `episode_id` in the trainer's files.")
        return [*(numbered if at.name == numbered.name else at for at in super().columns()), ANNOTATION]

    def reads(self) -> Sequence[Path]:
        return [*super().reads(), *filter(None, [self.settings.stat_file])]

    def is_marker(self, relative: str) -> bool:
        return relative.endswith(SAMPLES)

    def checks(self) -> Sequence[SplitCheck]:
        description = "Each listed window lies in an annotation whose columns, media and range of states fit it."
        check = partial(check_dataset, self.settings.out, self.settings.frame_step)
        return [*super().checks(), SplitCheck("ctrl_world_can_read", description, check)]
