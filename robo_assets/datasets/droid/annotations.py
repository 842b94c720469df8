"""The `annotations` step: the JSON file that makes an episode visible to the trainer. Filters act here."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from robo_assets.datasets.droid.latents import Latents
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.source import Episode
from robo_assets.datasets.droid.videos import ROWS, Videos, action_values, instruction_of
from robo_assets.engine.errors import BadInput, CheckFailed, Filtered
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Step, Upstream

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

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        shaping = {"cameras", "state_columns", "frame_step", "latents"}
        return {WHOLE: self.settings.model_dump(mode="json", include=shaping)}

    def describe(self, item: Item[Episode], upstream: Upstream) -> Mapping[str, Part]:
        episode, settings, facts = item.source, self.settings, upstream[Videos.name].facts(ROWS)
        text, frames = instruction_of(episode, facts), settings.kept_frames(episode.listed.length)
        if settings.successful_only and not facts["success"]:
            raise Filtered("not successful")
        if settings.require_instruction and not text:
            raise Filtered("no instruction")
        if frames < settings.min_frames:
            raise Filtered(f"fewer than {settings.min_frames} frames")
        if settings.max_frames is not None and frames > settings.max_frames:
            raise Filtered(f"more than {settings.max_frames} frames")
        split = settings.split_of(facts["group"] if settings.group_by else item.id)
        values = {"instruction": text, "rows": episode.listed.length, "first_row": episode.first_row}
        values |= action_values(episode, settings)
        return {WHOLE: Part((episode.table,), values, (_path(split, item.id),))}

    def places(self, partition: str, item: str) -> Sequence[str]:
        return [_path(split, item) for split in SPLITS]

    def build(self, job: Job[Episode]) -> None:
        job.output().write_bytes(self._render(job))

    def adopt(self, job: Job[Episode], part: str) -> None:
        # Writing one costs less than parsing one, so nothing is gained by keeping a file that differs.
        if job.output().read_bytes() != self._render(job):
            raise BadInput(f"{job.output()} is not what the raw data gives (the reference script's lack `joints`)")

    def _render(self, job: Job[Episode]) -> bytes:
        content = self._content(job.item.source, job.parts[WHOLE].values["instruction"])
        text = msgspec.json.format(msgspec.json.encode(content), indent=2)
        # With this range, `splits` reads a sixteenth of the file.
        start = text.index(_STATES_KEY) + len(_STATES_KEY)
        states_range = [start, text.index(_END_OF_VALUE, start) + len(_END_OF_VALUE)]
        job.record(states_range=states_range, state_width=len(content["states"][0]))
        job.count(frames=content["video_length"])
        return text

    def _content(self, episode: Episode, instruction: str) -> dict[str, Any]:
        from robo_assets.datasets.droid.trajectory import read_trajectory

        settings, number = self.settings, episode.listed.id
        found, step, cameras = read_trajectory(episode, settings), settings.frame_step, range(len(settings.cameras))
        states = found.states[::step].tolist()
        content = {
            # Escaped to ASCII, because the trainer opens the file in its locale's encoding.
            "texts": [msgspec.Raw(json.dumps(instruction))],
            "episode_id": number,
            "success": int(found.success),
            "video_length": len(states),
            "state_length": len(states),
            "raw_length": len(found.states),
            "videos": [{"video_path": Videos.output_path(number, camera)} for camera in cameras],
            "latent_videos": [
                {"latent_video_path": Latents.output_path(number, camera)} for camera in cameras if settings.latents
            ],
            "states": states,
        }
        if found.joints is not None:
            content["joints"] = found.joints[::step].tolist()
        for name, values in found.columns.items():
            content.setdefault(name, (values[:, 0] if values.shape[1] == 1 else values).tolist())
        return content

    def checks(self) -> Sequence[Check]:
        return [Check("frames_align_with_states", "Its media are there, with a frame per state.", self._check_aligned)]

    def _check_aligned(self, built: Built) -> None:
        from robo_assets.media.video.reader import probe

        path = built.output()
        try:
            found = msgspec.json.decode(path.read_bytes(), type=Annotation)
            lengths = {"video_length": found.video_length, "raw_length": self.settings.kept_frames(found.raw_length)}
            lengths |= {video.video_path: probe(built.out / video.video_path).frames for video in found.videos}
            for latent in found.latent_videos:
                (built.out / latent.latent_video_path).stat()
        except (msgspec.DecodeError, BadInput, FileNotFoundError) as error:
            raise CheckFailed(f"{path}: {error}") from None
        for name, frames in lengths.items():
            if frames != len(found.states):
                raise CheckFailed(f"{path} has {len(found.states)} states, but {name} gives {frames} frames")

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
        return max(0, item.source.listed.length) * _BYTES_PER_ROW


def _path(split: str, episode: str) -> str:
    return f"annotation/{split}/{episode}.json"


class _Video(msgspec.Struct):
    video_path: str


class _Latent(msgspec.Struct):
    latent_video_path: str


class Annotation(msgspec.Struct):
    """The keys of a published annotation that are read back."""

    texts: list[str]
    video_length: int
    raw_length: int
    videos: list[_Video]
    latent_videos: list[_Latent]
    states: list[list[float]]
