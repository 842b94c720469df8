"""The `annotations` step: the JSON file that makes an episode visible to the trainer. Filters act here."""

from collections.abc import Mapping, Sequence
from typing import Any

from robo_assets.datasets.droid.episode import Episode, row_values
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.videos import ROWS, DroidVideos, instruction_of
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.ctrl_world.annotation import check_aligned, render
from robo_assets.episodes.outputs.ctrl_world.layout import annotation_path
from robo_assets.episodes.rows import Rows

_BYTES_PER_ROW = 1050
_STATES_KEY = b'\n  "states": '
_END_OF_VALUE = b"\n  ]"


class Annotations(Step[Episode]):
    name = "annotations"
    description = "States, actions, instruction and media paths of each episode whose media are all there."
    version = 1
    tools = ("json",)
    withdrawn_first = True

    def __init__(self, settings: DroidSettings) -> None:
        self.settings = settings
        self._shared = settings.as_episodes
        self._filters = Filters(self._shared) if settings.needs_fingerprints else None

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        shaping = {"cameras", "state_columns", "frame_step", "latents"}
        return {WHOLE: self.settings.model_dump(mode="json", include=shaping)}

    def describe(self, item: Item[Episode], upstream: Upstream) -> Mapping[str, Part]:
        episode, settings, facts = item.source, self.settings, upstream[DroidVideos.name].facts(ROWS)
        text, frames = instruction_of(episode, facts), settings.kept_frames(episode.place.length)
        if self._filters:
            self._filters.kept_rows(upstream)
            text = text if (corrected := self._filters.instruction(upstream)) is None else corrected
        if settings.successful_only and not facts["success"]:
            raise Filtered("not successful")
        if settings.require_instruction and not text:
            raise Filtered("no instruction")
        if frames < settings.min_frames:
            raise Filtered(f"fewer than {settings.min_frames} frames")
        if settings.max_frames is not None and frames > settings.max_frames:
            raise Filtered(f"more than {settings.max_frames} frames")
        path = annotation_path(settings.split_of(group_of(upstream, settings)), episode.place.number)
        return {WHOLE: Part((episode.place.table,), {"instruction": text, **row_values(episode)}, (path,))}

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [annotation_path(split, int(item)) for split in SPLITS]

    def build(self, job: Job[Episode]) -> None:
        job.output().write_bytes(self._render(job))

    def adopt(self, job: Job[Episode], part: str) -> None:
        # Writing one costs less than parsing one, so nothing is gained by keeping a file that differs.
        if job.output().read_bytes() != self._render(job):
            raise BadInput(f"{job.output()} is not what the raw data gives (the reference script's lack `joints`)")

    def _render(self, job: Job[Episode]) -> bytes:
        from robo_assets.datasets.droid.trajectory import read_trajectory

        settings, episode, instruction = self.settings, job.item.source, job.parts[WHOLE].values["instruction"]
        found = read_trajectory(episode, settings)[0]
        text = render(episode.place.number, instruction, found, len(settings.cameras), self._shared)
        # With this range, `splits` reads a sixteenth of the file.
        start = text.index(_STATES_KEY) + len(_STATES_KEY)
        states_range = [start, text.index(_END_OF_VALUE, start) + len(_END_OF_VALUE)]
        job.record(states_range=states_range, state_width=found.states.shape[1])
        job.count(frames=settings.kept_frames(len(found.states)))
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
            Column("states", "float[frames, width]", " + ".join(self.settings.state_columns)),
            Column("joints", "float[frames, 8]", "Joint positions, then the gripper, where the data has them."),
            Column("observation.*, action*", "float[rows, ...]", "The raw columns, at the source's rate."),
        ]

    def estimate_bytes(self, item: Item[Episode]) -> int:
        return max(0, item.source.place.length) * _BYTES_PER_ROW


def group_of(upstream: Upstream, settings: DroidSettings) -> str:
    if not settings.split_by_fingerprint:
        # Without `group_by`, the recorded group may still be that of an earlier setting.
        videos = upstream[DroidVideos.name]
        return str(videos.facts(ROWS)["group"]) if settings.group_by else videos.id
    facts = (rows := upstream[Rows.name]).facts()
    return rows.id if facts.get("is_still") else str(facts["fingerprint"])
