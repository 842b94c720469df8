"""Where one episode lies in a LeRobot folder: all that a worker needs to read it."""

from pathlib import Path

import msgspec
from msgspec import Struct

from robo_assets.episodes.cameras import ArrayCamera, ImageCamera, VideoCamera
from robo_assets.episodes.record import Camera
from robo_assets.episodes.source import EXTRA_FRAMES_ADVICE, Ref
from robo_assets.episodes.sources.pixels import RgbReader


class Video(Struct, array_like=True, frozen=True, gc=False):
    file: str
    drops_extra: bool
    """Frames after the last row's are passed over."""
    seconds: list[float] | None = None
    """Its start and its end, if it shares the file."""

    def frames(self, fps: float) -> int | None:
        """In its span, if it has one."""
        return round((self.seconds[1] - self.seconds[0]) * fps) if self.seconds else None


class Place(Struct, array_like=True, frozen=True, gc=False):
    number: int
    length: int
    fps: float
    table: str
    first_row: int | None = None
    """Its first row's dataset-wide `index`, if it shares its table."""
    videos: dict[str, Video] = {}
    images: list[str] = []
    """The cameras that are in its table."""
    task: str = ""
    task_table: str | None = None
    """The file to look its rows' `task_index` up in, if its entry does not name their one task."""
    metadata: str = ""
    fault: str = ""
    arrays: dict[str, list[int]] = {}
    """The shapes of those `images` that are plain numbers."""
    is_out_of_step: bool = False
    """Its rows are not frames 0, 1, 2 in turn."""

    @property
    def files(self) -> list[str]:
        return list(filter(None, [self.table, *(video.file for video in self.videos.values()), self.task_table]))

    def ref(self, split: str, absent: bool) -> Ref:
        place = msgspec.to_builtins(self)
        if not (self.arrays or self.is_out_of_step):
            place = place[:-2]  # As stored receipts have it.
        return Ref(str(self.number), self.files, place, split, self.fault, self.length, absent, self.length)

    def camera(self, folder: Path, name: str, decode_all: bool = False) -> Camera:
        """It reads nothing until asked."""
        if name in self.images:
            from robo_assets.episodes.sources.lerobot.images import StoredImages

            where = f"{folder / self.table}: {name} of episode {self.number}"
            stored = StoredImages(folder, self, name, where)
            if name in self.arrays:
                return ArrayCamera(RgbReader(stored.pixels, self.length, where), self.length)
            return ImageCamera(stored.image, self.length, where)
        from robo_assets.media.video.reader import Clip

        video = self.videos[name]
        seconds = (video.seconds[0], video.seconds[1]) if video.seconds else None
        if seconds and video.drops_extra:
            # A clip takes the length of a frame from its span, so that is cut to about the frames that are wanted.
            seconds = seconds[0], min(seconds[1], seconds[0] + 1.01 * self.length / self.fps)
        clip = Clip(folder / video.file, self.length, seconds, self.fps if video.drops_extra else None)
        return VideoCamera(clip, decode_all, EXTRA_FRAMES_ADVICE)
