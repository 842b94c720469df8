"""An episode as the page shows it: its numbers as plots, what was found in it, and each camera as video."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np
import simplejpeg

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput
from robo_assets.engine.planning.last_splits import built_settings
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.step import WHOLE, Upstream
from robo_assets.episodes.cameras import Redrawn, VideoCamera
from robo_assets.episodes.depth import in_colour
from robo_assets.episodes.edits import shown
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.inventory import NUMBER_STEPS, EpisodeStatus, built_episodes
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.measures.motion import dimension_names
from robo_assets.episodes.measures.step import Measures, spans
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.record import Camera, Episode, Schema, as_fraction
from robo_assets.episodes.rows import Rows, read_rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.pieces import listed_of, rows_within, source_rows
from robo_assets.media.images.pictures import Pixels
from robo_assets.media.video.copying import copy_clip
from robo_assets.media.video.writer import write_video

THUMBNAIL_FRAMES = 16
"""review.css steps through this many."""
_MOST_POINTS, _MOST_LANES = 2000, 64
_VIDEO_SIDE, _THUMBNAIL_SIDE = 640, 320
_KEPT_THUMBNAILS, _KEPT_PARTITIONS = 2048, 8
_X264 = {"preset": "ultrafast", "crf": "23", "g": "10"}
# Every episode has a largest one of these, which is worth a look only if it is large, or the list goes by it.
_WORST = {"spike": "spike", "clock gap": "gap_seconds", "frozen": "frozen_seconds"}


class Playback:
    """It goes by what was built, whatever settings the page was started with. Make a new one after a build."""

    def __init__(self, dataset: AnyDataset, episodes: Mapping[str, EpisodeStatus]) -> None:
        self._dataset, self._episodes, self._lock = dataset, episodes, threading.Lock()
        self._ledgers = lru_cache(_KEPT_PARTITIONS)(self._read_ledgers)
        self._listed_episodes = lru_cache(_KEPT_PARTITIONS)(self._list_episodes)
        self.thumbnail = lru_cache(_KEPT_THUMBNAILS)(self._draw_thumbnail)
        self.cameras = lru_cache(1)(self._name_cameras)

    def details(self, episode: EpisodeStatus, filters: Filters, sort: str | None) -> dict[str, Any]:
        """From what the build kept if it can be, which outlives the raw data."""
        built = self._built(episode)
        if Rows.name in built:
            schema, rows = read_rows(built[Rows.name].output())
        else:
            listed = self._listed(episode)
            with listed.open() as rows:
                schema = listed.member.schema
        found = spans(built[Measures.name]) if Measures.name in built else []
        minor = [label for label, name in _WORST.items() if name != sort and not _stands_out(episode, name, filters)]
        unmarked = Filters(filters.settings, {}).wanted_rows(built) if Measures.name in built else range(len(rows))
        return {
            "rows": len(rows),
            "fps": float(_rate(schema)),
            "cameras": {name: view.width / view.height for name, view in schema.all_cameras.items()},
            "instructions": list(_instructions(rows)),
            "kept_unless_marked": [unmarked.start, unmarked.stop],
            "spans": [span for span in found if span[0] not in minor],
            "plots": {"state": _lanes(schema, rows, schema.state), "action": _lanes(schema, rows, schema.action)},
        }

    def own_trim(self, episode: EpisodeStatus, trim: tuple[int, int]) -> tuple[int, int]:
        """A mark has the recording's rows, and the page shows those that the transforms leave."""
        return rows_within(self._built(episode)[Rows.name], trim)

    def recorded_trim(self, episode: EpisodeStatus, trim: tuple[int, int]) -> tuple[int, int]:
        picks = source_rows(self._built(episode)[Rows.name])
        start, last = (picks[min(row, len(picks) - 1)] for row in (trim[0], trim[1] - 1))
        return start, last + 1

    def video(self, episode: EpisodeStatus, name: str, may_copy: bool) -> bytes:
        """An MP4 file with a frame per row of the source. Stored video is handed over as it is, which takes no time."""
        with self._open(episode, name) as (camera, rate), NamedTemporaryFile(suffix=".mp4") as file:
            path = Path(file.name)
            stored = camera if may_copy and isinstance(camera, VideoCamera) else None
            if not (stored and stored.packets.stands_alone and copy_clip(stored.stretch, stored.packets, path, rate)):
                write_video(path, _small(camera.frames(range(len(camera))), _VIDEO_SIDE), rate, "libx264", _X264)
            return path.read_bytes()

    def _draw_thumbnail(self, episode_id: str, name: str) -> bytes:
        """A JPEG of frames from all through the episode, side by side."""
        with self._open(self._episodes[episode_id], name) as (camera, _):
            # Even, because LeRobot's keyframes are, and those decode alone.
            step = 2 * (len(camera) // (4 * THUMBNAIL_FRAMES)) or 1
            rows = [step * round(place) for place in np.linspace(0, (len(camera) - 1) // step, THUMBNAIL_FRAMES)]
            strip = np.hstack(list(_small(camera.frames(rows), _THUMBNAIL_SIDE)))
        jpeg: bytes = simplejpeg.encode_jpeg(strip, quality=75, colorsubsampling="420")
        return jpeg

    def _name_cameras(self) -> list[str]:
        first = next((each for each in self._episodes.values() if each.key), None)
        built = self._built(first) if first else {}
        return list(built[Rows.name].facts()["cameras"]) if Rows.name in built else []

    @contextmanager
    def _open(self, episode: EpisodeStatus, name: str) -> Iterator[tuple[Camera, Fraction]]:
        listed = self._listed(episode)
        schema = listed.member.schema
        if name not in schema.all_cameras:
            raise BadInput(f"episode {episode.id} has no camera {name!r}")
        with listed.open(()) as source:
            camera = shown(source, {name: schema.all_cameras[name]}).cameras[name]
            yield Redrawn(camera, in_colour) if name in schema.depth else camera, _rate(schema)

    def _built(self, episode: EpisodeStatus) -> Upstream:
        with self._lock:
            return built_episodes(self._ledgers(episode.partition), episode.item)[episode.piece or 0]

    def _listed(self, episode: EpisodeStatus) -> ListedEpisode:
        with self._lock:
            listed = self._listed_episodes(episode.partition).get(episode.item)
        if listed is None:
            self._listed_episodes.cache_clear()  # Its disk may come back.
            raise BadInput(f"episode {episode.id} is no longer in {self._dataset.settings.raw}")
        rows = self._built(episode).get(Rows.name)
        if rows is None:
            return listed
        return listed_of(replace(listed, member=replace(listed.member, schema=read_rows(rows.output())[0])), rows)

    def _read_ledgers(self, partition: str) -> dict[str, Ledger]:
        steps = {step.name for step in self._dataset.steps()} | {Rows.name}
        return {step: Ledger(self._dataset.layout, step, partition) for step in NUMBER_STEPS if step in steps}

    def _list_episodes(self, partition: str) -> dict[str, ListedEpisode]:
        settings = built_settings(self._dataset)
        if isinstance(settings, EpisodeSettings):
            settings = _as_read(settings, self._ledgers(partition)[Rows.name])
        settings.list_remote(since=1)  # Of a URL, any listing will do.
        return {item.id: item.source for item in type(self._dataset)(self._dataset.name, settings).items(partition)}


def _as_read(settings: EpisodeSettings, ledger: Ledger) -> EpisodeSettings:
    """With those by which `rows` read the source, since a review may come before the first splits."""
    built = next(filter(None, map(ledger.built, ledger.entries)), None)
    if built:
        recipe = ledger.recipes[built.receipts[WHOLE].recipe].settings
        own = {key: value for key, value in recipe.items() if key in EpisodeSettings.model_fields}
        with suppress(ValueError):
            return settings.model_validate(settings.model_dump() | own)
    return settings


def _rate(schema: Schema) -> Fraction:
    if schema.fps is None:
        raise BadInput("the source does not record its rate; set `fps`")
    return as_fraction(schema.fps)


def _instructions(episode: Episode) -> Iterator[tuple[int, str]]:
    """Each with its first row."""
    row = 0
    for text, run in groupby(episode.instructions):
        yield row, text
        row += len(list(run))


def _stands_out(episode: EpisodeStatus, measure: str, filters: Filters) -> bool:
    limit, value = filters.settings.limits.get(measure), episode.measures.get(measure, 0)
    return value >= MEASURES[measure].notable or (limit is not None and limit.max is not None and value > limit.max)


def _lanes(schema: Schema, episode: Episode, columns: Sequence[str]) -> dict[str, Any]:
    """Of a long episode, the lowest and the highest of each stretch, so that a spike still shows."""
    names, values = dimension_names(schema, columns), episode.joined(columns)[:, :_MOST_LANES]
    if len(values) > _MOST_POINTS:
        starts = np.linspace(0, len(values), _MOST_POINTS // 2, endpoint=False).astype(int)
        ends = [pick.reduceat(values, starts) for pick in (np.minimum, np.maximum)]
        values = np.stack(ends, axis=1).reshape(_MOST_POINTS, -1)
    return {"lanes": list(zip(names, values.T.tolist(), strict=False)), "more": len(names[_MOST_LANES:])}


def _small(frames: Iterator[Pixels], longest_side: int) -> Iterator[Pixels]:
    import cv2

    size = None
    for frame in frames:
        scale = min(1, longest_side / max(frame.shape[:2]))
        size = size or [2 * max(1, round(side * scale / 2)) for side in frame.shape[1::-1]]
        yield np.asarray(cv2.resize(np.ascontiguousarray(frame), size, interpolation=cv2.INTER_AREA))
