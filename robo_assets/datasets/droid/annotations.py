"""The `annotations` step: the JSON file that makes an episode visible to the trainer. Filters act here."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from robo_assets.datasets.droid.episode import SUCCESS_DOUBT, DroidEpisode, row_values
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.videos import ROWS, DroidVideos, instruction_of
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.catalog import tasks_in
from robo_assets.episodes.outputs.ctrl_world.annotation import AnnotatedRows, check_aligned, render
from robo_assets.episodes.outputs.ctrl_world.keys import Keys
from robo_assets.episodes.outputs.ctrl_world.layout import annotation_path, episode_number
from robo_assets.episodes.rows import Rows, read_rows

_BYTES_PER_ROW = 1050
_STATES_KEY = b'\n  "states": '
_END_OF_VALUE = b"\n  ]"


class AnnotationStep(Step[DroidEpisode]):
    name = "annotations"
    description = "States, actions, instruction and media paths of each episode whose media are all there."
    version = 1
    tools = ("json",)
    withdrawn_first = True

    def __init__(self, settings: DroidSettings, task_table: Callable[[], Mapping[int, str]]) -> None:
        self.settings, self._task_table = settings, task_table
        self._shared = settings.as_episodes
        self._filters = Filters(self._shared, None if settings.needs_fingerprints else {})

    def __getstate__(self) -> dict[str, Any]:
        """A worker finds the instruction in its part."""
        return {name: value for name, value in vars(self).items() if name != "_task_table"}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        recipe = self.settings.model_dump(mode="json", include={"cameras", "state_columns", "frame_step", "latents"})
        return {WHOLE: recipe | {"edits": True} if self.settings.has_edits else recipe}

    def describe(self, item: Item[DroidEpisode], upstream: Upstream) -> Mapping[str, Part]:
        episode, settings, facts = item.source, self.settings, upstream[DroidVideos.name].facts(ROWS)
        rows = self._filters.kept_rows(upstream) if settings.needs_fingerprints else None
        if rows is not None and settings.has_edits:
            frames, tasks = len(rows), tasks_in(self._filters.instructions(upstream), rows)
            text = next(filter(str.strip, tasks), "")
            part = Part((), {"instruction": text, "rows": [rows.start, rows.stop]}, uses=(upstream[Rows.name].path(),))
        else:
            frames, text = settings.kept_frames(episode.place.length), self._instruction(episode, upstream)
            has_failed = SUCCESS_DOUBT in episode.doubts and not facts["success"]
            values = {"instruction": text, **row_values(episode), **({"success": False} if has_failed else {})}
            part = Part((episode.place.table,), values)
        if settings.successful_only and not facts["success"]:
            raise Filtered("not successful")
        if settings.require_instruction and not text:
            raise Filtered("no instruction")
        if frames < settings.min_frames:
            raise Filtered(f"fewer than {settings.min_frames} frames")
        if settings.max_frames is not None and frames > settings.max_frames:
            raise Filtered(f"more than {settings.max_frames} frames")
        group = group_of(upstream, settings)
        is_held_out = episode.split != "train" and group not in settings.listed_groups
        split = episode.split if is_held_out else settings.split_of(group)
        part.writes = (annotation_path(split, episode_number(item.id)),)
        return {WHOLE: part}

    def _instruction(self, episode: DroidEpisode, upstream: Upstream) -> str:
        marked = self._filters.instruction(upstream) if self.settings.needs_fingerprints else None
        recorded = instruction_of(episode, upstream[DroidVideos.name].facts(ROWS), self._task_table())
        return self._filters.corrected(recorded) if marked is None else marked

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [annotation_path(split, int(item)) for split in SPLITS]

    def build(self, job: Job[DroidEpisode]) -> None:
        job.output().write_bytes(self._render(job))

    def adopt(self, job: Job[DroidEpisode], part: str) -> None:
        # Writing one costs less than parsing one, so nothing is gained by keeping a file that differs.
        if job.output().read_bytes() != self._render(job):
            raise BadInput(f"{job.output()} is not what the raw data gives (the reference script's lack `joints`)")

    def _trajectory(self, job: Job[DroidEpisode]) -> AnnotatedRows:
        from robo_assets.datasets.droid.trajectory import read_trajectory

        if not self.settings.has_edits:
            return read_trajectory(job.item.source, self.settings)[0]
        schema, episode = read_rows(job.upstream[Rows.name].output())
        return Keys(schema, self._shared).trajectory(select_rows(episode, range(*job.parts[WHOLE].values["rows"])))

    def _render(self, job: Job[DroidEpisode]) -> bytes:
        settings, found, instruction = self.settings, self._trajectory(job), job.parts[WHOLE].values["instruction"]
        text = render(episode_number(job.item.id), instruction, found, len(settings.cameras), self._shared)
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

    def estimate_bytes(self, item: Item[DroidEpisode]) -> int:
        return max(0, item.source.place.length) * _BYTES_PER_ROW


def recording_of(episode_id: str) -> str:
    """The episodes that a transform cuts from recording 7 are 7/0, 7/1 and so on."""
    return episode_id.partition("/")[0]


def group_of(upstream: Upstream, settings: DroidSettings) -> str:
    if not settings.split_by_fingerprint:
        # Without `group_by`, the recorded group may still be that of an earlier setting.
        videos = upstream[DroidVideos.name]
        return str(videos.facts(ROWS)["group"]) if settings.group_by else recording_of(videos.id)
    facts = (rows := upstream[Rows.name]).facts()
    return recording_of(rows.id) if facts.get("is_still") else str(facts["fingerprint"])
