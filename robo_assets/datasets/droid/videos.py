"""The `videos` step: checks an episode's rows, then writes each camera as a small H.264 file."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import Any

from robo_assets.datasets.droid.cameras import CameraStep
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.source import Episode
from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Upstream
from robo_assets.media.images.pictures import animation, tile

ROWS = "rows"
"""The part that checks the table. It comes first, so that no time is spent on the media of a bad episode."""

MAX_ROWS = 1_000_000

_QUANTISER = "20"
# An episode is one shot under steady light, so there are no cuts or fades to look for. Slightly coarser B-frames pay
# for the bits that the shorter motion search costs.
_TURBO = {"preset": "veryfast", "x264-params": "b-adapt=0:scenecut=0:weightp=0:me=dia:subme=1:pbratio=1.35"}
_BYTES_PER_PIXEL = 0.055
_PREVIEW_FRAMES = 30
_EXTRA_FRAMES_ADVICE = ". If a discarded take follows the episode, `allow_extra_frames` builds from the first frames"


class Videos(CameraStep):
    name = "videos"
    description = "Each camera of each sound episode, thinned and resized, as H.264."
    version = 1
    tools = ("ffmpeg",)
    may_mix = frozenset({"x264_preset"})
    folder, suffix = "videos", ".mp4"

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        settings = self.settings
        rows = {"state_columns": list(settings.state_columns), "group_by": settings.group_by}
        cameras = self.camera_recipes(x264_preset=settings.x264_preset, decode_all_frames=settings.decode_all_frames)
        return {ROWS: rows, **cameras}

    def describe(self, item: Item[Episode], upstream: Upstream) -> Mapping[str, Part]:
        episode = item.source
        self._check_entry(episode)
        values = {"rows": episode.listed.length, "first_row": episode.first_row, "state_width": episode.state_width}
        tables = (episode.table, episode.task_table) if episode.task_table else (episode.table,)
        parts = self.camera_parts(episode, fps=episode.fps)
        for part, camera in self.cameras.items():
            # Not in the recipe, so that the setting touches no latents, and no video that is known to be exact.
            if self.drops_extra_frames(episode, camera):
                parts[part] = replace(parts[part], values={**parts[part].values, "allow_extra_frames": True})
        return {ROWS: Part(tables, values | action_values(episode, self.settings)), **parts}

    def _check_entry(self, episode: Episode) -> None:
        entry = episode.listed
        if entry.fault:
            raise BadInput(entry.fault)
        if not 0 < entry.length <= MAX_ROWS:
            raise BadInput(f"meta/ gives episode {entry.id} the length {entry.length}; wanted 1 to {MAX_ROWS:,}")
        if not entry.spans:
            return
        rows, *clips = entry.spans
        if rows.end - rows.start != entry.length:
            raise BadInput(
                f"meta/episodes gives episode {entry.id} the offsets {rows.start:.0f} to {rows.end:.0f}, "
                f"{rows.end - rows.start:.0f} rows; wanted its length, {entry.length}"
            )
        for number, (camera, clip) in enumerate(zip(self.settings.cameras, clips, strict=True)):
            # The frames are counted when they are read. This only stops a span that cannot be close.
            frames = (clip.end - clip.start) * episode.fps
            is_off = frames <= 0 or abs(frames - entry.length) > 0.5 + entry.length / 100
            if is_off and not self.drops_extra_frames(episode, number):
                raise BadInput(
                    f"meta/episodes gives episode {entry.id} {clip.start:.3f} s to {clip.end:.3f} s of {camera}, "
                    f"{frames:.0f} frames; wanted its length, {entry.length}"
                    + (_EXTRA_FRAMES_ADVICE if frames > entry.length else "")
                )

    def build(self, job: Job[Episode]) -> None:
        if ROWS in job.parts:
            self._check_rows(job)
        for part, camera in self.cameras.items():
            if part in job.parts:
                self._convert(job.item.source, camera, job.output(part))
                job.count(part, frames=self.frames_in(job.item.source))

    def _convert(self, episode: Episode, camera: int, path: Path) -> None:
        from robo_assets.media.video.reader import ExtraFrames, decode_frames, read_frames
        from robo_assets.media.video.resize import resized, resized_planes
        from robo_assets.media.video.writer import write_video

        settings = self.settings
        source = self.clip(episode, camera), settings.frame_step, settings.decode_all_frames
        if settings.x264_preset == "turbo":
            frames, options = resized_planes(decode_frames(*source), settings.size), _TURBO
        else:
            frames, options = resized(read_frames(*source), settings.size), {"preset": settings.x264_preset}
        try:
            write_video(path, frames, self._rate(episode), "libx264", {"qp": _QUANTISER, **options})
        except ExtraFrames as error:
            raise BadInput(f"{error}{'' if settings.allow_extra_frames else _EXTRA_FRAMES_ADVICE}") from None

    def _check_rows(self, job: Job[Episode]) -> None:
        from robo_assets.datasets.droid.tasks import first_task
        from robo_assets.datasets.droid.trajectory import read_trajectory

        episode = job.item.source
        found = read_trajectory(episode, self.settings)
        if episode.task_table and found.task_indices:
            job.record(ROWS, task=first_task(self.settings.raw / episode.task_table, found.task_indices))
        job.record(
            ROWS, rows=len(found.states), success=found.success, instruction=found.instruction, group=found.group
        )

    def _rate(self, episode: Episode) -> Fraction:
        return Fraction(episode.fps).limit_denominator(1001) / self.settings.frame_step

    def adopt(self, job: Job[Episode], part: str) -> None:
        from robo_assets.media.video.reader import probe

        episode, path = job.item.source, job.output(part)
        self._require_shape(path, self.frames_in(episode), decode=True)
        if abs((rate := probe(path).rate) / self._rate(episode) - 1) > 0.001:
            raise BadInput(f"{path} has {float(rate):g} frames a second; wanted {float(self._rate(episode)):g}")
        job.count(part, frames=self.frames_in(episode))

    def _require_shape(self, path: Path, frames: int, decode: bool) -> None:
        from robo_assets.media.video.reader import probe

        shape = probe(path, decode)
        found, wanted = (shape.frames, shape.height, shape.width), (frames, *self.settings.size)
        if found != wanted:
            raise BadInput(f"{path} has (frames, height, width) {found}; wanted {wanted}")

    def checks(self) -> Sequence[Check]:
        return [
            Check("frames_match_rows", "Each camera has the set size, and a frame per kept row.", self._check_frames)
        ]

    def _check_frames(self, built: Built) -> None:
        frames = self.settings.kept_frames(built.facts(ROWS)["rows"])
        try:
            for part in self.cameras:
                self._require_shape(built.output(part), frames, decode=False)
        except BadInput as error:
            raise CheckFailed(str(error)) from None

    def preview(self, item: Item[Episode], built: Built) -> Picture:
        from robo_assets.media.video.reader import Clip, read_frames

        episode, frames = item.source, self.frames_in(item.source)
        clips = (read_frames(Clip(built.output(part), frames)) for part in self.cameras)
        strips = [tile(views, columns=3, height=120) for views in islice(zip(*clips, strict=True), _PREVIEW_FRAMES)]
        text = instruction_of(episode, built.facts(ROWS)) or "no instruction"
        return animation(strips, float(self._rate(episode)), f"Episode {item.id}: {text}")

    def columns(self) -> Sequence[Column]:
        shape = "H.264 [frames, {}, {}]".format(*self.settings.size)
        return [Column(f"{camera}{self.suffix}", shape, key) for camera, key in enumerate(self.settings.cameras)]

    def estimate_bytes(self, item: Item[Episode]) -> int:
        height, width = self.settings.size
        return round(self.frames_in(item.source) * len(self.cameras) * height * width * _BYTES_PER_PIXEL)


def instruction_of(episode: Episode, row_facts: Mapping[str, Any]) -> str:
    task: str = row_facts.get("task", episode.listed.task)
    return task if task.strip() else row_facts["instruction"]


def action_values(episode: Episode, settings: DroidSettings) -> dict[str, Any]:
    """For the parts that read another robot's actions. DROID's are always the same columns."""
    return {"actions": list(episode.actions)} if episode.actions and not settings.is_droid else {}
