"""The cameras that sources hand out, and those that edits wrap them in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import xxhash

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.record import MAX_PIXELS, Camera
from robo_assets.media.images.decoding import ImageHeader, Undecodable, decode, read_header
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from av import VideoFrame

    from robo_assets.media.video.reader import Clip
    from robo_assets.media.video.scanning import Scan

T = TypeVar("T")


@dataclass
class ArrayCamera(Camera):
    """Raw pixels, which `read` gives for one row."""

    read: Callable[[int], Pixels]
    length: int

    def __len__(self) -> int:
        return self.length

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        return map(self.read, rows)

    def digest(self) -> str:
        digest = xxhash.xxh3_64()
        for frame in self.frames(range(self.length)):
            digest.update(np.ascontiguousarray(frame).data)
        return digest.hexdigest()


@dataclass
class ImageCamera(Camera):
    """A JPEG or PNG file for each row, which `read` gives. `where` names the file and the camera in messages."""

    read: Callable[[int], bytes]
    length: int
    where: str

    def __len__(self) -> int:
        return self.length

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        return self._decoded(rows, decode)

    def video_frames(self, rows: Sequence[int]) -> Iterator[VideoFrame | Pixels]:
        from robo_assets.media.video.jpeg_frames import jpeg_decoder

        return self._decoded(rows, jpeg_decoder())

    def images(self, rows: Sequence[int]) -> Iterator[bytes]:
        return map(self.read, rows)

    def digest(self) -> str:
        digest = xxhash.xxh3_64()
        for image in self.images(range(self.length)):
            digest.update(image)
        return digest.hexdigest()

    def _decoded(self, rows: Sequence[int], decoder: Callable[[bytes, ImageHeader], T]) -> Iterator[T]:
        for row, data in zip(rows, self.images(rows), strict=True):
            try:
                header = read_header(data)
                if header.width * header.height > MAX_PIXELS:
                    raise Undecodable(f"is {header.width}x{header.height}; wanted at most {MAX_PIXELS:,} pixels")
                yield decoder(data, header)
            except Undecodable as error:
                raise BadInput(f"{self.where}, frame {row}: {error}") from None


@dataclass
class VideoCamera(Camera):
    stretch: Clip
    decode_all: bool = False
    """Even the frames that no wanted one depends on, so that damage in them is seen."""
    advice: str = ""
    """What to add to the complaint that it has too many frames."""

    def __len__(self) -> int:
        return self.stretch.frames

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        from robo_assets.media.video.reader import as_rgb

        return as_rgb(self.video_frames(rows))

    def video_frames(self, rows: Sequence[int]) -> Iterator[VideoFrame]:
        from robo_assets.media.video.reader import decode_rows

        with self._advising():
            yield from decode_rows(self.stretch, rows, self.decode_all)

    def samples(self, count: int) -> Iterator[Pixels]:
        from robo_assets.media.video.keyframes import spread_keyframes

        with self._advising():
            yield from spread_keyframes(self.stretch, count)

    def digest(self) -> str:
        return self.packets.digest

    @cached_property
    def packets(self) -> Scan:
        """For outputs that copy them."""
        from robo_assets.media.video.scanning import scan

        with self._advising():
            return scan(self.stretch)

    @contextmanager
    def _advising(self) -> Iterator[None]:
        from robo_assets.media.video.reader import ExtraFrames

        try:
            yield
        except ExtraFrames as error:
            raise ExtraFrames(f"{error}{self.advice}") from None


@dataclass
class Picked(Camera):
    """Some of a camera's frames. `picks` never fall, and may repeat."""

    camera: Camera
    picks: Sequence[int]

    def __len__(self) -> int:
        return len(self.picks)

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        return self.camera.frames(self._of(rows))

    def video_frames(self, rows: Sequence[int]) -> Iterator[VideoFrame | Pixels]:
        return self.camera.video_frames(self._of(rows))

    def images(self, rows: Sequence[int]) -> Iterator[bytes] | None:
        return self.camera.images(self._of(rows))

    def digest(self) -> str:
        return picked_digest(self.camera.digest(), self.picks)

    def _of(self, rows: Sequence[int]) -> list[int]:
        return [int(self.picks[row]) for row in rows]


@dataclass
class Redrawn(Camera):
    """A camera with new pixels, so that nothing of it can be copied."""

    camera: Camera
    redraw: Callable[[Pixels], Pixels]

    def __len__(self) -> int:
        return len(self.camera)

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        return map(self.redraw, self.camera.frames(rows))

    def samples(self, count: int) -> Iterator[Pixels]:
        return map(self.redraw, self.camera.samples(count))

    def digest(self) -> str:
        return self.camera.digest()


def picked_digest(digest: str, picks: Sequence[int]) -> str:
    stored, plus, shown = digest.partition("+")
    return xxhash.xxh3_64_hexdigest(stored.encode() + np.asarray(picks, "<i8").tobytes()) + plus + shown
