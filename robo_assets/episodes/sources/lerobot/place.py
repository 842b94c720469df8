"""Where one episode lies in a LeRobot folder: all that a worker needs to read it."""

import msgspec
from msgspec import Struct

from robo_assets.episodes.source import Ref
from robo_assets.episodes.sources.lerobot.metadata import DepthForm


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
    depth: dict[str, DepthForm] = {}
    """Those of its `videos` and `images` that are depth."""
    lookups: dict[str, str] = {}
    """For each column that numbers texts, the file that lists them."""

    @property
    def files(self) -> list[str]:
        files = list(filter(None, [self.table, *(video.file for video in self.videos.values()), self.task_table]))
        return files + sorted({*self.lookups.values()} - {*files})

    def ref(self, split: str, absent: bool) -> Ref:
        place = msgspec.to_builtins(self)
        if not (self.depth or self.lookups):  # As stored receipts have it.
            place = place[:-2] if self.arrays or self.is_out_of_step else place[:-4]
        return Ref(str(self.number), self.files, place, split, self.fault, self.length, absent, self.length)
