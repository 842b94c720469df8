"""RH20T's depth: a grey video of double height, with the low bytes of its millimetres above the high ones."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.align import Stream, Times, align
from robo_assets.episodes.cameras import Picked, VideoCamera
from robo_assets.episodes.record import Camera
from robo_assets.episodes.sources.rh20t.clocks import MAX_OFFSET_MS
from robo_assets.episodes.sources.rh20t.logs import read_frame_times
from robo_assets.episodes.sources.rh20t.tree import SceneFolder


@dataclass
class StackedDepth(Camera):
    video: Camera

    def __len__(self) -> int:
        return len(self.video)

    def frames(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        for frame in self.video.frames(rows):
            grey, height = frame[..., 1].astype(np.uint16), len(frame) // 2
            yield grey[height : 2 * height] << 8 | grey[:height]

    def digest(self) -> str:
        return self.video.digest()


def depth_files(raw: Path, scene: SceneFolder, serial: str) -> tuple[str, str]:
    """The video and its timestamps, which need not be there."""
    folder = f"{scene.folder}/cam_{serial}"
    own = f"{folder}/depth" if os.path.isdir(raw / folder / "depth") else folder
    return f"{own}/depth.mp4", f"{own if os.path.lexists(raw / own / 'timestamps.npy') else folder}/timestamps.npy"


def depth_at(times: Times, video: Path, timestamps: Path) -> Camera:
    """The nearest frame to each row, as for colour. The rows stay those of the colour cameras."""
    from robo_assets.media.video.reader import Clip

    clock = np.maximum.accumulate(read_frame_times(timestamps, "depth"))
    rows = align({"depth": Stream(clock)}, times, nearest=True) if len(clock) else None
    if rows is None or rows.ages["depth"].max() > MAX_OFFSET_MS:
        raise BadInput(f"{video} has no frame within {MAX_OFFSET_MS} ms of some rows; leave it out of `depth`")
    return StackedDepth(Picked(VideoCamera(Clip(video, len(clock))), rows.picks["depth"].tolist()))
