"""The `annotations` step, which writes in parallel the files that `splits` otherwise writes one by one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.catalog import tasks_in
from robo_assets.episodes.outputs.ctrl_world.annotation import check_aligned, render, states_range
from robo_assets.episodes.outputs.ctrl_world.keys import Keys
from robo_assets.episodes.outputs.ctrl_world.layout import annotation_path, episode_number
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.rows import Rows, fingerprint, has_file, read_rows, rows_hash
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.splitting import own_group, split_of

_BYTES_PER_ROW = 1050


class AnnotationStep(Step[ListedEpisode]):
    name = "annotations"
    description = "States, actions, instruction and media paths of each episode whose media are all there."
    version = 1
    tools = ("json",)
    withdrawn_first = True

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings, self._filters = settings, Filters(settings)

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        shaping = {"cameras", "state_columns", "frame_step", "latents"}
        return {WHOLE: self.settings.model_dump(mode="json", include=shaping)}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        rows, kept = upstream[Rows.name], self._filters.kept_rows(upstream)
        tasks = tasks_in(self._filters.instructions(upstream), range(kept.start, kept.stop))
        text = next(filter(str.strip, tasks), "")
        split = split_of(rows, own_group(rows, self.settings), self.settings)
        values = {"instruction": text, "rows": [kept.start, kept.stop], "numbers": rows_hash(rows)}
        return {WHOLE: Part((), values, (annotation_path(split, episode_number(item.id)),))}

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [annotation_path(split, episode_number(item)) for split in SPLITS]

    def build(self, job: Job[ListedEpisode]) -> None:
        job.output().write_bytes(self._render(job))

    def adopt(self, job: Job[ListedEpisode], part: str) -> None:
        # Writing one costs less than parsing one, so nothing is gained by keeping a file that differs.
        if job.output().read_bytes() != self._render(job):
            raise BadInput(f"{job.output()} is not what the raw data gives (the reference script's lack `joints`)")

    def _render(self, job: Job[ListedEpisode]) -> bytes:
        values, (schema, episode) = job.parts[WHOLE].values, _read(job)
        found = Keys(schema, self.settings).trajectory(select_rows(episode, range(*values["rows"])))
        for name, column in found.columns.items():
            if not np.isfinite(column).all():
                raise BadInput(f"{job.item.source.where}: {name} has NaN or infinity; wanted finite numbers")
        text = render(episode_number(job.item.id), values["instruction"], found, len(schema.cameras), self.settings)
        job.record(states_range=states_range(text), state_width=found.states.shape[1])
        job.count(frames=len(found.states[:: self.settings.frame_step]))
        return text

    def checks(self) -> Sequence[Check]:
        return [Check("frames_align_with_states", "Its media are there, with a frame per state.", self._check_aligned)]

    def _check_aligned(self, built: Built) -> None:
        check_aligned(built.out, built.output(), self.settings.frame_step)

    def columns(self) -> Sequence[Column]:
        return [
            Column("texts", "list[string]", "The instruction, which may be empty."),
            Column("episode_id", "int", "The episode's index in the raw data."),
            Column("success", "int", "0 if the episode is marked as failed, else 1."),
            Column("video_length", "int", "Frames in each video and latent file. `state_length` is the same."),
            Column("raw_length", "int", "Rows at the source's rate."),
            Column("videos", "list[{video_path}]", "One per camera, relative to the output folder."),
            Column("latent_videos", "list[{latent_video_path}]", "One per camera; empty with latents off."),
            Column("states", "float[frames, width]", "The state's columns, joined: for DROID, pose and gripper."),
            Column("joints", "float[frames, 8]", "Joint positions, then the gripper, where the data has them."),
            Column("observation.*, action*", "float[rows, ...]", "The raw columns, at the source's rate."),
        ]

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return max(0, item.source.ref.rows) * _BYTES_PER_ROW


def _read(job: Job[ListedEpisode]) -> tuple[Schema, Episode]:
    """What `rows` stored, or else what it saw in the source."""
    rows, schema = job.upstream[Rows.name], job.item.source.member.schema
    if has_file(rows):
        return read_rows(rows.output())
    with job.item.source.open() as episode:
        if fingerprint(episode.joined((*schema.state, *schema.action))) != rows.facts()["fingerprint"]:
            raise RunFailed(f"the raw files of episode {job.item.id} changed during the build; build again")
        return schema, episode
