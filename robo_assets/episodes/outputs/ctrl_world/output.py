"""The `ctrl_world` output: videos and latents per episode and camera, then the annotations and lists around them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import UsageError, first_few
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import SplitCheck, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Step, Upstream
from robo_assets.episodes.copies import Copies
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.catalog import EpisodeSplitter
from robo_assets.episodes.outputs.ctrl_world.annotation import read_states, render
from robo_assets.episodes.outputs.ctrl_world.annotation_step import AnnotationStep
from robo_assets.episodes.outputs.ctrl_world.cameras import NumberedCameras, common_size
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
from robo_assets.episodes.splitting import own_group

ANNOTATION = Column("annotation", "string", "The annotation's path, relative to the output folder.")
_ANNOTATION_VERSION = 1
_SHAPING = {"rename", "state_columns", "other_columns", "latents", "frame_step"}


class CtrlWorld(EpisodeOutput):
    draws_by_id = False

    def steps(self) -> Sequence[Step[ListedEpisode]]:
        return self.media_steps()

    def media_steps(self) -> list[NumberedCameras]:
        return [CtrlWorldVideos(self.settings, self.datasets), *filter(None, [self._latents()])]

    def _latents(self) -> CtrlWorldLatents | None:
        if not self.settings.latents:
            return None
        return CtrlWorldLatents(self.settings, self.cache, self.datasets, self.draws_by_id)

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
        ids, widths, blocks = dict[int, str](), dict[int, str](), list[Path]()
        for batch in batches:
            for episode in batch:
                number = episode_number(episode.id)
                if ids.setdefault(number, episode.id) != episode.id:
                    raise UsageError(f"episodes {ids[number]} and {episode.id} hash to one number; rename either")
                windows.setdefault(episode.split, {})[number] = window_count(len(episode.rows))
                widths.setdefault(self._state_width(episode), episode.id)
                path, key = annotation_path(episode.split, number), f"{shaping} {number} {episode.key}"
                if AnnotationStep.name not in episode.upstream and not run.reuse(path, key):
                    run.output(path, key).write_bytes(self._annotation(episode, number))
            if len(widths) > 1:
                sizes = " and ".join(f"{width} numbers in episode {name}" for width, name in widths.items())
                raise UsageError(f"`states` has {sizes}. If the raw data of one is gone, build with --retire-missing")
            for pack in packs(batch) if batch[0].split == "train" and not self.settings.stat_file else ():
                keys = [episode.key for episode in pack]
                blocks.append(self.summaries.get([shaping, keys], partial(self._starts, pack)))
        write_lists(run, windows, self.settings.split_seed)
        starts = (read_summary(path, "")["starts"] for path in blocks)
        write_stat(run, self.settings.stat_file, starts, sum(windows["train"].values()), next(iter(widths), None))
        if self.settings.splits_by_id and not windows["val"]:
            run.note("No built episode has an id that ends in 99. For a val split, set `group_by` or `val_groups`.")
        elif "val" not in self.wanted() and not windows["val"]:
            run.note("Ctrl-World's trainer validates on `val`, which is empty; set `val_share` or `val_groups`")

    def _output_episode(self, upstream: Upstream, filters: Filters, copies: Copies) -> OutputEpisode:
        """An annotation that a step has written stays where it is, whatever the episode's copies say."""
        episode, annotation = super()._output_episode(upstream, filters, copies), upstream.get(AnnotationStep.name)
        if annotation:
            file = annotation.receipts[WHOLE].outputs[0]
            episode.split, episode.group = file.path.split("/")[1], own_group(upstream[Rows.name], self.settings)
            episode.tasks, episode.key = [annotation.receipts[WHOLE].values["instruction"]], file.hash
        return episode

    def _state_width(self, episode: OutputEpisode) -> int:
        if AnnotationStep.name in episode.upstream:
            return int(episode.upstream[AnnotationStep.name].facts()["state_width"])
        schema = episode.upstream[Rows.name].receipts[WHOLE].values["schema"]
        if schema not in self._widths:
            self._widths[schema] = self._states(episode).shape[1]
        return self._widths[schema]

    @cached_property
    def _widths(self) -> dict[str, int]:
        """Of `states`, by the hash of a schema."""
        return {}

    def _annotation(self, kept: OutputEpisode, number: int) -> bytes:
        schema, episode = replace(kept, rows=range(kept.rows.start, kept.rows.stop)).read()
        found, text = Keys(schema, self.settings).trajectory(episode), next(filter(str.strip, kept.tasks), "")
        return render(number, text, found, len(schema.cameras), self.settings)

    def _states(self, kept: OutputEpisode) -> np.ndarray:
        annotation = kept.upstream.get(AnnotationStep.name)
        if annotation:
            return read_states(annotation.output(), *annotation.facts()["states_range"])
        schema, episode = kept.read()
        return Keys(schema, self.settings).states(episode)

    def _starts(self, pack: Sequence[OutputEpisode]) -> Mapping[str, Arrays]:
        starts = [self._states(episode)[: window_count(len(episode.rows))] for episode in pack]
        return {"": {"starts": np.concatenate(starts)}}

    def _manifest_row(self, episode: OutputEpisode) -> dict[str, Any]:
        number = episode_number(episode.id)
        own = {"episode_index": number, "annotation": annotation_path(episode.split, number)}
        return super()._manifest_row(episode) | own

    def columns(self) -> Sequence[Column]:
        numbered = Column("episode_index", "int64", "Its `episode_id` in the trainer's files.")
        return [*(numbered if column.name == numbered.name else column for column in super().columns()), ANNOTATION]

    def reads(self) -> Sequence[Path]:
        return [*super().reads(), *filter(None, [self.settings.stat_file])]

    def follows_seed(self) -> bool:
        return not self.settings.splits_by_id

    def is_marker(self, relative: str) -> bool:
        return relative.endswith(SAMPLES)

    def checks(self) -> Sequence[SplitCheck]:
        description = "Each listed window lies in an annotation whose columns, media and range of states fit it."
        check = partial(check_dataset, self.settings.out, self.settings.frame_step)
        return [*super().checks(), SplitCheck("ctrl_world_can_read", description, check)]
