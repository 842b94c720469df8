"""Frames of a few episodes from the files that were built, large enough to judge colour, focus and framing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from robo_assets.engine.errors import BadInput
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.state.ledger_cache import LedgerCache
from robo_assets.engine.state.manifest import manifest_files
from robo_assets.engine.state.packs import DamagedFile, unpacked
from robo_assets.engine.step import Built, Picture
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.transforms.pieces import part_of
from robo_assets.formats.large_example import Entries
from robo_assets.media.images.decoding import resize_by_area
from robo_assets.media.images.pictures import Pixels, still

STEPS = ("videos", "images")
"""Those that keep a file for each camera of an episode."""
_EPISODES, _MOST_CAMERAS, _LONGEST_SIDE = 4, 6, 640
_LATEST_FRAME = 300
"""The card does not wait for a long episode to be decoded up to its middle."""


@dataclass(frozen=True)
class Stills:
    episode: str
    split: str
    instruction: str
    cameras: Sequence[Picture]


def stills(layout: Layout, step: str) -> list[Stills]:
    """Of episodes from all through the manifest."""
    files = manifest_files(layout)
    if not files or "instruction" not in pq.read_schema(files[0]).names:
        return []
    table = pq.read_table(files[0], columns=["id", "split", "instruction"])
    places = np.unique(np.linspace(0, table.num_rows - 1, min(_EPISODES, table.num_rows)).round().astype(int))
    rows = table.take(places).to_pylist()
    pictures: dict[str, list[Picture]] = {}
    wanted = {name for row in rows for name in (row["id"], row["id"].rpartition("/")[0])}
    cache = LedgerCache(layout)
    for partition in recorded_partitions(layout, step):
        if wanted.isdisjoint(cache.get("ids", step, partition, list[str], lambda ledger: list(ledger.entries))):
            continue
        ledger = Ledger(layout, step, partition)
        for name in (row["id"] for row in rows):
            recording, _, number = name.rpartition("/")
            built = ledger.built(name)
            whole = ledger.built(recording) if number.isdecimal() else None
            if whole and not built:
                built = part_of(whole, int(number), name)
            if built:
                with suppress(DamagedFile), unpacked(built) as with_files:
                    pictures[name] = list(_cameras(with_files))
    return [
        Stills(row["id"], row["split"], row["instruction"], pictures[row["id"]])
        for row in rows
        if pictures.get(row["id"])
    ]


def _cameras(built: Built) -> Iterator[Picture]:
    receipts = sorted((each for each in built.receipts.values() if each.outputs), key=lambda each: each.part)
    for receipt in receipts[:_MOST_CAMERAS]:
        frames = receipt.facts.get("frames") or receipt.counts.get("frames")
        # A card with a picture too few is better than none. `verify` says what is wrong with the file.
        with suppress(BadInput, FileNotFoundError):
            frame = _middle_frame(built.output(receipt.part), frames) if frames else None
            if frame is not None:
                yield still(_shrunk(frame), receipt.values.get("camera", receipt.part))


def _middle_frame(path: Path, frames: int) -> Pixels | None:
    from robo_assets.media.video.reader import Clip, as_rgb, decode_rows

    rows = [min(frames // 2, _LATEST_FRAME)]
    if path.suffix == ".mp4":
        return next(as_rgb(decode_rows(Clip(path, frames), rows)))
    if path.suffix == ".images":
        with open(path, "rb") as file:
            entries = Entries(file, 0, path.stat().st_size, str(path))
            return next(ImageCamera(entries.__getitem__, len(entries), str(path)).frames(rows))
    return None


def _shrunk(frame: Pixels) -> Pixels:
    height, width = frame.shape[:2]
    scale = min(1, _LONGEST_SIDE / max(height, width))
    return resize_by_area(frame, max(1, round(width * scale)), max(1, round(height * scale)))
