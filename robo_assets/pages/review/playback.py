"""One episode for the player: its numbers as plots, what was found in it, and each camera as a video."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import numpy as np

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput
from robo_assets.engine.state.ledger import Ledger
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.census import Met
from robo_assets.episodes.edits import shown
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.measures.motion import dimension_names
from robo_assets.episodes.measures.step import Measures, spans
from robo_assets.episodes.quality import MEASURES
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.rows import Rows, read_rows
from robo_assets.episodes.take import Take
from robo_assets.media.images.pictures import Pixels
from robo_assets.media.video.copying import copy_clip
from robo_assets.media.video.writer import write_video

_MOST_POINTS, _MOST_LANES, _LONGEST_SIDE = 2000, 64, 640
_X264 = {"preset": "ultrafast", "crf": "23", "g": "10"}
# Every episode has a largest one of these, which is worth a look only if it is large, or the list goes by it.
_WORST = {"spike": "spike", "clock gap": "gap_seconds", "frozen": "frozen_seconds"}


def details(dataset: AnyDataset, episode: Met, filters: Filters, sort: str | None) -> dict[str, Any]:
    """From what the build kept if it can be, which outlives the raw data."""
    ledgers = (Ledger(dataset.layout, step, episode.partition) for step in (Rows.name, Measures.name))
    built = {ledger.header.step: each for ledger in ledgers if (each := ledger.built(episode.id))}
    if Rows.name in built:
        schema, rows = read_rows(built[Rows.name].output())
    else:
        with (take := _take(dataset, episode)).open() as rows:
            schema = take.member.schema
    found = spans(built[Measures.name]) if Measures.name in built else []
    minor = [label for label, name in _WORST.items() if name != sort and not _stands_out(episode, name, filters)]
    found = [span for span in found if span[0] not in minor]
    if len(built) == 2 and (kept := filters.trimmed(built)):
        found += [("trimmed", "", *ends) for ends in ((0, kept.start), (kept.stop, len(rows))) if ends[0] < ends[1]]
    return {
        "rows": len(rows),
        "fps": float(_rate(schema)),
        "cameras": {name: view.width / view.height for name, view in schema.cameras.items()},
        "instructions": [[row, text] for row, text in enumerate(rows.instructions) if _begins(rows, row)],
        "spans": found,
        "plots": {"state": _lanes(schema, rows, schema.state), "action": _lanes(schema, rows, schema.action)},
    }


def video(dataset: AnyDataset, episode: Met, name: str, may_copy: bool) -> bytes:
    """An MP4 file with a frame per row of the source. Stored video is handed over as it is, which takes no time."""
    schema = (take := _take(dataset, episode)).member.schema
    if name not in schema.cameras:
        raise BadInput(f"episode {episode.id} has no camera {name!r}")
    with take.open(()) as source, NamedTemporaryFile(suffix=".mp4") as file:
        camera, path = shown(source, {name: schema.cameras[name]}).cameras[name], Path(file.name)
        video = camera if may_copy and isinstance(camera, VideoCamera) else None
        if not (video and video.packets.stands_alone and copy_clip(video.stretch, video.packets, path, _rate(schema))):
            write_video(path, _small(camera.frames(range(len(camera)))), _rate(schema), "libx264", _X264)
        return path.read_bytes()


def _take(dataset: AnyDataset, episode: Met) -> Take:
    dataset.settings.list_remote(since=1)  # Of a URL, any listing will do.
    for item in dataset.fresh().items(episode.partition):
        if item.id == episode.id:
            take: Take = item.source
            return take
    raise BadInput(f"episode {episode.id} is no longer in {dataset.settings.raw}")


def _rate(schema: Schema) -> Fraction:
    return Fraction(schema.fps or 1).limit_denominator(1001)


def _begins(episode: Episode, row: int) -> bool:
    return row == 0 or episode.instructions[row] != episode.instructions[row - 1]


def _stands_out(episode: Met, measure: str, filters: Filters) -> bool:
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


def _small(frames: Iterator[Pixels]) -> Iterator[Pixels]:
    import cv2

    size = None
    for frame in frames:
        scale = min(1, _LONGEST_SIDE / max(frame.shape[:2]))
        size = size or [2 * max(1, round(side * scale / 2)) for side in frame.shape[1::-1]]
        yield np.asarray(cv2.resize(np.ascontiguousarray(frame), size, interpolation=cv2.INTER_LINEAR))
