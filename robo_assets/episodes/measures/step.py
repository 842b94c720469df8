"""The `measures` step. It writes no file: its findings are facts in the ledger, where filters read them for nothing."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import structs

from robo_assets.engine.errors import BadInput, UsageError, first_few, unknown
from robo_assets.engine.step import Built, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.clock import clock_facts
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.measures.keep_ranges import in_output_rows, keep_ranges, openpi_key
from robo_assets.episodes.measures.motion import Motion
from robo_assets.episodes.measures.numbers import measure_numbers
from robo_assets.episodes.measures.pictures import measure_pictures
from robo_assets.episodes.measures.soundness import decoding_all, require_sound_images
from robo_assets.episodes.quality import MEASURES, MEASURES_STEP
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.rows import Rows, read_rows
from robo_assets.episodes.settings import EpisodeSettings

NUMBERS, PICTURES = "numbers", "pictures"
COLUMNS = [Column(name, "float64", measure.description) for name, measure in MEASURES.items()]
_COPIED = {"lerobot": "videos", "lerobot_v21": "videos", "rlds": "images"}
"""What each output publishes as it is stored. Whatever an output encodes anew, it has decoded."""


class Measures(Step[ListedEpisode]):
    name = MEASURES_STEP
    description = "How idle, spiky, black or frozen each episode is, as numbers to rank and filter by."
    version = 1
    tools = ("numpy", "opencv")
    # So that an episode whose raw files are gone stays, although it cannot be decoded again.
    may_mix = frozenset({"decodes_all"})

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings, self._copied = settings, _COPIED.get(settings.output)
        if self._copied == "videos" and not settings.copy_video:
            self._copied = None

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        checked = {"decodes_all": self._copied} if self._copied else {}
        pictures = {PICTURES: checked} if self.settings.measure_pictures else {}
        return {NUMBERS: {"keep_ranges_column": self.settings.keep_ranges_column}, **pictures}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        rows, schema = upstream[Rows.name], item.source.member.schema
        parts = {NUMBERS: Part(values={"clock": schema.clock} if schema.clock else {}, uses=(rows.path(),))}
        if self.settings.measure_pictures:
            # Not the file of rows, which changes with each instruction.
            facts = rows.facts()
            values = {"cameras": facts["cameras"], "numbers": facts["fingerprint"], "state": list(schema.state)}
            parts[PICTURES] = Part(values=values | {"fps": schema.fps})
        return parts

    def build(self, job: Job[ListedEpisode]) -> None:
        schema, episode = read_rows(job.upstream[Rows.name].output())
        motion = Motion(schema, episode)
        if NUMBERS in job.parts:
            job.record(NUMBERS, fps=motion.fps, **measure_numbers(schema, episode, motion).as_facts())
            job.record(NUMBERS, **clock_facts(schema, episode))
            column = self.settings.keep_ranges_column
            if column:
                job.record(NUMBERS, keep_ranges=keep_ranges(episode.columns[column]), openpi_key=openpi_key(episode))
        if PICTURES in job.parts:
            job.record(PICTURES, **self._picture_facts(job, schema, motion))

    def _picture_facts(self, job: Job[ListedEpisode], schema: Schema, motion: Motion) -> dict[str, Any]:
        rows, listed = job.upstream[Rows.name], job.item.source
        if "recording" in rows.facts():
            # By the robot's own motion, so that editing numbers never has a picture decoded again.
            own_schema, own = read_rows(rows.out / rows.facts()["recording"])
            own = select_rows(own, listed.picks or range(len(own)))
            motion = Motion(structs.replace(own_schema, fps=schema.fps), own)
        elif _MEASURED_EARLY in rows.facts():
            return dict(rows.facts()[_MEASURED_EARLY])
        with listed.open(()) as source:
            cameras = {name: source.cameras[name] for name in listed.member.schema.cameras}
            if self._copied == "videos":
                cameras = {name: decoding_all(camera) for name, camera in cameras.items()}
            elif self._copied == "images":
                for name, camera in cameras.items():
                    require_sound_images(camera, f"{listed.where}: {name}")
            return measure_pictures(cameras, motion).as_facts()

    def columns(self) -> Sequence[Column]:
        return COLUMNS

    def require_fit(self, schema: Schema) -> None:
        """Before any work."""
        numeric = [name for name, feature in schema.columns.items() if feature.dtype != "string"]
        column = self.settings.keep_ranges_column
        if column and column not in numeric:
            problem = unknown("column", column, numeric)
            raise UsageError(f"{problem}. Set `keep_ranges_column` from among {first_few(numeric, 40)}")


_MEASURED_EARLY = f"pictures {Measures.version}"


def measure_frames_at_hand(schema: Schema, episode: Episode) -> dict[str, Any]:
    """Facts for `rows`. Its hashing may have unpacked every frame, which `Measures` would have to do again."""
    cameras = {name: episode.cameras[name] for name in schema.cameras}
    if cameras and all(camera.is_in_memory for camera in cameras.values()):
        with suppress(BadInput):  # `Measures` then finds it, and rejects the episode.
            return {_MEASURED_EARLY: measure_pictures(cameras, Motion(schema, episode)).as_facts()}
    return {}


def measured(built: Built) -> dict[str, float]:
    """An episode's measures, without those that do not apply to it."""
    return {name: value for each in built.receipts.values() for name, value in each.facts["measures"].items()}


def spans(built: Built) -> list[tuple[str, str, int, int]]:
    return [span for each in built.receipts.values() for span in each.facts["spans"]]


def black_cameras(built: Built) -> list[str]:
    """Those that are black from the first row to the last."""
    seconds, fps = measured(built)["seconds"], built.facts(NUMBERS)["fps"]
    return [
        name for label, name, start, stop in spans(built) if (label, stop - start) == ("black", round(seconds * fps))
    ]


def openpi_entry(built: Built, rows: range) -> tuple[str, list[list[int]]]:
    """An episode's key and value in `keep_ranges.json`, if the output keeps these rows."""
    facts = built.facts(NUMBERS)
    return facts["openpi_key"] or built.id, in_output_rows(facts["keep_ranges"], rows)
