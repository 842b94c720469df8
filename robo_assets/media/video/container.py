"""Opens an MP4 file so that damage to it is noticed and is `BadInput`, while a failing disk is not."""

from __future__ import annotations

import errno
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias, cast

import av
import numpy as np

from robo_assets.engine.errors import BadInput

Packet: TypeAlias = "av.Packet[av.VideoStream]"

MAX_PIXELS = 4096 * 4096

# Left alone, decoders paint over damage and say nothing. H.264's flags each such frame instead.
_ALERT_OPTIONS = {"av1": {"strict": "strict"}, "h264": {}}
# What a hole in a download or an erased disk block looks like. Entropy-coded data has no such runs.
_ZEROS, _ONES = b"\x00" * 16, b"\xff" * 16
_ALL_ONES = np.iinfo(np.uint64).max
# Tags need not be UTF-8. From release 19 on, PyAV tolerates that by itself and takes no such argument.
_ANY_METADATA: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
_AMPLE_MEMORY = 512 << 20


def decode_packets(stream: av.VideoStream, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
    escapes_zeros = codec_of(stream) in ("h264", "hevc")
    for packet in chain(packets, [None]):
        if escapes_zeros and packet and _ZEROS in bytes(packet).rstrip(b"\x00"):
            raise _Damaged("part of a frame is all zeros")
        for frame in stream.codec_context.decode(packet):
            if frame.is_corrupt:
                raise _Damaged("a frame does not decode cleanly")
            yield frame


def codec_of(stream: av.VideoStream) -> str:
    return stream.codec_context.codec.canonical_name


def read_packets(stream: av.VideoStream, from_tick: float | None = None) -> Iterator[Packet]:
    """In stored order, from the start or from the last keyframe that is decoded at or before `from_tick`."""
    video = cast(av.container.InputContainer, stream.container)
    if from_tick is not None:
        video.seek(int(min(max(0, from_tick), 2**62)), stream=stream)
    for packet in video.demux(stream):
        if packet.is_corrupt:
            raise _Damaged("it ends inside a frame")
        if packet.size:
            yield packet


class VideoFile(io.FileIO):
    """Read through Python, so that a real I/O error surfaces as itself and never as one of FFmpeg's."""

    def seek(self, offset: int, whence: int = 0, /) -> int:
        try:
            return super().seek(offset, whence)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            return -1  # A damaged index points to an offset that no file can have.


class _Damaged(Exception):
    """Damage that FFmpeg flags instead of raising."""


@contextmanager
def open_video(path: Path) -> Iterator[av.VideoStream]:
    # With Python doing the reading, FFmpeg's errors are about the data, whatever errno they borrow.
    # Naming the format stops a playlist called .mp4 from opening other files.
    with VideoFile(str(path)) as file:
        if not path.stat().st_size:
            raise BadInput(f"{path} is empty; wanted an MP4 video")
        try:
            options = {"max_pixels": str(MAX_PIXELS)}
            with av.open(file, "r", format="mp4", options=options, **_ANY_METADATA) as video:
                yield _stream_of(video, path)
        except (av.FFmpegError, _Damaged) as error:
            cause = getattr(error, "strerror", error)
            if isinstance(error, MemoryError):
                # FFmpeg says this of absurd sizes in a damaged index too. If memory is really short, this raises.
                bytes(_AMPLE_MEMORY)
                cause = "its index gives impossible sizes"
            raise BadInput(f"{path} is truncated or corrupt ({cause}); wanted an MP4 video") from None


def _stream_of(video: av.container.InputContainer, path: Path) -> av.VideoStream:
    if not video.streams.video or not video.streams.video[0].codec_context:
        raise BadInput(f"{path} holds no video that can be decoded")
    stream = video.streams.video[0]
    width, height = stream.codec_context.width, stream.codec_context.height
    if not 0 < width * height <= MAX_PIXELS:
        # Some decoders report a size that they refuse as 0x0.
        size = f"{width}x{height}" if width else "no valid size"
        raise BadInput(f"{path} has frames of {size}; wanted at most {MAX_PIXELS:,} pixels")
    stream.codec_context.thread_count = 1
    alert = _ALERT_OPTIONS.get(codec_of(stream), {"err_detect": "explode"})
    stream.codec_context.options = {"max_pixels": str(MAX_PIXELS), **alert}
    return stream


def has_hole(packet: Packet | bytes) -> bool:
    data = bytes(packet)
    return may_have_hole(data) and (_ZEROS in data or _ONES in data)


def may_have_hole(data: bytes) -> bool:
    """Every hole covers a whole 64-bit word, and words are far quicker to search than bytes."""
    words = np.frombuffer(data, np.uint64, len(data) // 8)
    return bool(len(words)) and bool(words.min() == 0 or words.max() == _ALL_ONES)
