"""A bag's cameras, which read only the messages that they show."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from tempfile import TemporaryFile
from threading import Lock
from typing import IO, TYPE_CHECKING

import numpy as np
import xxhash
from msgspec import Struct

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.record import Camera
from robo_assets.episodes.sources.ros import pictures, video
from robo_assets.episodes.sources.ros.container import PLAIN, Bytes, Channel
from robo_assets.episodes.sources.ros.decoding import Decoder, Fields, Unreadable
from robo_assets.episodes.sources.ros.recordings import Bag, naming
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from av import VideoFrame

SPOT = np.dtype([(name, np.int64) for name in ("part", "block", "start", "size", "channel", "flags", "digest")])
"""Where a message lies, and what is known of it."""


class Index(Struct):
    """The messages that a camera's rows need, and which of them each row shows."""

    spots: bytes
    picks: bytes

    @classmethod
    def of(cls, spots: np.ndarray, picks: np.ndarray) -> Index:
        starts = spots["flags"] & video.IS_START > 0
        if starts[picks].all():
            needed = np.unique(picks)
        else:
            needed = np.arange(np.flatnonzero(starts[: picks.min() + 1])[-1], picks.max() + 1)
        return cls(spots[needed].tobytes(), np.searchsorted(needed, picks).astype(np.int64).tobytes())


class Messages:
    """Cameras are read one after another, and share compressed chunks.

    So that a chunk is unpacked once, the messages in it of the cameras that have not begun wait in a temporary file.
    """

    def __init__(self, bag: Bag, channels: Sequence[Channel], indexes: Mapping[str, Index], decode: Decoder) -> None:
        self.where = str(bag.recording.path)
        self.spots = {topic: np.frombuffer(index.spots, SPOT) for topic, index in indexes.items()}
        self._bag, self._channels, self._decode, self._lock = bag, channels, decode, Lock()
        self._waiting = {topic: np.full(len(spots), -1) for topic, spots in self.spots.items()}
        """Where each message lies in the temporary file."""
        self._not_begun = set(indexes)
        self._last: tuple[tuple[int, int], Bytes] = (-1, -1), b""

    def read(self, topic: str, number: int) -> Fields:
        part, block, start, size, channel, _, _ = self.spots[topic][number].tolist()
        with self._lock, naming(self._bag.parts[part]):
            self._not_begun.discard(topic)
            if block == PLAIN:
                data: Bytes = self._bag.parts[part].read(start, size)
            elif self._waiting[topic][number] >= 0:
                data = os.pread(self._spool.fileno(), size, self._waiting[topic][number])
            else:
                data = self._block(part, block)[start : start + size]
        try:
            return self._decode(self._channels[channel], data)
        except Unreadable as error:
            raise BadInput(f"{self.where}: {topic} {error}") from None

    def _block(self, part: int, block: int) -> Bytes:
        if self._last[0] != (part, block):
            data = memoryview(self._bag.parts[part].block(block))
            self._last = (part, block), data
            for topic in self._not_begun:
                spots, waiting = self.spots[topic], self._waiting[topic]
                for number in np.flatnonzero((spots["block"] == block) & (spots["part"] == part) & (waiting < 0)):
                    waiting[number] = self._spool.tell()
                    self._spool.write(data[spots["start"][number] :][: spots["size"][number]])
                    self._spool.flush()
        return self._last[1]

    @cached_property
    def _spool(self) -> IO[bytes]:
        return self._bag.enter_context(TemporaryFile())


class BagCamera(Camera):
    def __init__(self, messages: Messages, topic: str, index: Index, is_depth: bool) -> None:
        self._messages, self._topic, self._index, self._is_depth = messages, topic, index, is_depth
        self._spots, self._picks = messages.spots[topic], np.frombuffer(index.picks, np.int64)
        self._where = f"{messages.where}: {topic}"

    def __len__(self) -> int:
        return len(self._picks)

    def digest(self) -> str:
        return xxhash.xxh3_64_hexdigest(self._spots["digest"].tobytes() + self._index.picks)

    def frames(self, rows: Sequence[int]) -> Iterator[Pixels]:
        from robo_assets.media.video.reader import as_rgb

        if pictures.storage_of(self._first) == "video":
            return as_rgb(self._video(rows))
        return self._stills(rows, pictures.depth if self._is_depth else pictures.colour)

    def video_frames(self, rows: Sequence[int]) -> Iterator[VideoFrame | Pixels]:
        if pictures.storage_of(self._first) == "video":
            return self._video(rows)
        return self._files.video_frames(rows) if self._files else self.frames(rows)

    def images(self, rows: Sequence[int]) -> Iterator[bytes] | None:
        return self._files.images(rows) if self._files else None

    @cached_property
    def _first(self) -> Fields:
        return self._read(0)

    @cached_property
    def _files(self) -> ImageCamera | None:
        if self._is_depth or not pictures.is_plain_file(self._first):
            return None
        return ImageCamera(lambda row: pictures.data_of(self._read(self._picks[row])), len(self), self._where)

    def _read(self, number: int) -> Fields:
        return self._messages.read(self._topic, number)

    def _stills(self, rows: Sequence[int], decode: Callable[[Fields], Pixels]) -> Iterator[Pixels]:
        for row in rows:
            try:
                yield decode(self._read(self._picks[row]))
            except (ValueError, KeyError, TypeError) as error:
                raise BadInput(f"{self._where}, frame {row}: {error}") from None

    def _video(self, rows: Sequence[int]) -> Iterator[VideoFrame]:
        """In order from a start. It skips ahead where a later start lies before the wanted frame."""
        starts = np.flatnonzero(self._spots["flags"] & video.IS_START)
        frames: Iterator[tuple[int, VideoFrame]] = iter(())
        number, frame = -1, None
        for row in rows:
            wanted = self._picks[row]
            start = starts[np.searchsorted(starts, wanted, side="right") - 1]
            if frame is None or not start - 1 <= number <= wanted:
                frames = video.decoded((each, self._read(each)) for each in range(start, len(self._spots)))
                number = -1
            try:
                while number < wanted:
                    number, frame = next(frames, (len(self._spots), None))
                if number != wanted or frame is None:
                    # The decoder says why, if a later frame shows it.
                    next(frames, None)
                    raise ValueError("gives no picture")
            except ValueError as error:
                raise BadInput(f"{self._where}, frame {row}: the video {error}") from None
            yield frame
