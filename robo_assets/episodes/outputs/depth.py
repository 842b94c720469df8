"""The `depth` step: each depth camera of each kept episode as 16-bit PNG files, which keep every millimetre."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job
from robo_assets.episodes.depth import as_png, decode_depth
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.outputs.statistics import QUANTILES, Arrays
from robo_assets.episodes.record import Camera, View
from robo_assets.episodes.rows import Rows
from robo_assets.formats.large_example import MAX_EXAMPLE_BYTES, Entries, write_entries

COUNTS = (1 << 16) + 1
"""For statistics: a count of pixels for each distance, and then the number of frames."""
_BYTES_PER_PIXEL = 0.75
_SAMPLED_FRAMES = 8


class Depth(MediaStep):
    name = "depth"
    description = "Each depth camera of each kept episode as 16-bit PNGs, in millimetres."
    version = 1
    tools = ("numpy",)
    suffix = ".depth"

    def views(self, listed: ListedEpisode) -> Mapping[str, View]:
        return listed.member.schema.depth

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        listed, numbers = job.item.source, job.upstream[Rows.name].receipts[WHOLE].outputs[0]
        room = (MAX_EXAMPLE_BYTES - 2 * numbers.size) // len(listed.member.schema.all_cameras)
        size, where = self.frame_size(listed, part), f"{listed.where}: {part}"
        with open(job.output(part), "wb") as file:
            for frame in camera.frames(range(len(camera))):
                if frame.shape != size:
                    raise BadInput(f"{where} has a frame of {list(frame.shape)}; wanted {list(size)}, or set `size`")
                write_entries(file, [as_png(frame)])
                if self.settings.output == "rlds" and file.tell() > room:
                    advice = "since a record holds at most 2 GiB; set `size` or `frame_step`"
                    raise BadInput(f"{where} takes over {room:,} bytes, which is its share, {advice}")
        job.record(part, frames=len(camera), size=size)
        job.count(part, encoded_frames=len(camera))

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        return round(_BYTES_PER_PIXEL * self.estimate_pixels(item.source))

    def checks(self) -> Sequence[Check]:
        return [Check("depth_matches_rows", "Each depth camera has a PNG of its size per kept row.", _check_depth)]

    def columns(self) -> Sequence[Column]:
        return [Column("<camera>.depth", "bytes list", "A 16-bit PNG file per row, as a tf.train.BytesList.")]


def stored_depth(path: Path, sample: bool = False) -> Iterator[bytes]:
    with open(path, "rb") as file:
        entries = Entries(file, 0, path.stat().st_size, str(path))
        for row in range(0, len(entries), max(1, len(entries) // _SAMPLED_FRAMES) if sample else 1):
            yield entries[row]


def depth_counts(path: Path) -> np.ndarray:
    """Of sampled frames. As in LeRobot, holes count as 0."""
    counts = np.zeros(COUNTS, np.int64)
    for png in stored_depth(path, sample=True):
        counts += np.bincount(decode_depth(png).ravel(), minlength=COUNTS)
        counts[-1] += 1
    return counts


def depth_statistics(counts: np.ndarray) -> Arrays:
    """In millimetres, and in LeRobot's shape."""
    distances = np.flatnonzero(counts[:-1])
    shares = counts[distances] / counts[:-1].sum()
    mean = shares @ distances
    found = {"min": distances[0], "max": distances[-1], "mean": mean, "std": np.sqrt(shares @ (distances - mean) ** 2)}
    found |= {label: distances[(shares.cumsum() >= share).argmax()] for label, share in QUANTILES.items()}
    return {label: np.full((1, 1, 1), value, np.float64) for label, value in found.items()} | {
        "count": counts[-1:].copy()
    }


def _check_depth(built: Built) -> None:
    for name in filter(None, built.receipts):
        facts, path = built.facts(name), built.output(name)
        try:
            sizes = [list(decode_depth(png).shape) for png in stored_depth(path)]
        except (BadInput, ValueError) as error:
            raise CheckFailed(f"{path}: {error}") from None
        if sizes != [facts["size"]] * facts["frames"]:
            raise CheckFailed(f"{path} should hold {facts['frames']:,} frames of {facts['size']}")
