"""Makes all that an MP4 file has before its packets, which then follow back to back.

The video starts at 0 and has a constant rate. The index comes first and is as short as it can be, because LeRobot's
PyAV reader parses it again for every sample.
"""

import struct
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from robo_assets.media.video.mp4_index import Integers, Packets, box

_ONE = 1 << 16
_NO_TURN = struct.pack(">9I", _ONE, 0, 0, 0, _ONE, 0, 0, 0, 1 << 30)
_UNKNOWN_LANGUAGE = 0x55C4
# As FFmpeg does. Readers round times to ticks.
_FEWEST_TICKS_PER_SECOND = 10_000


def mp4_header(description: bytes, clips: Sequence[Packets], rate: Fraction) -> bytes:
    """For clips that each begin with a keyframe and need no other frames, one after another."""
    sizes = np.concatenate([clip.sizes for clip in clips])
    is_keyframe = np.concatenate([clip.is_keyframe for clip in clips])
    # How many frames later each packet is shown than it is stored.
    lags = np.concatenate([clip.order - np.arange(len(clip)) for clip in clips])
    delay = -int(lags.min())
    ticks_per_second, frame_ticks = rate.numerator, rate.denominator
    while ticks_per_second < _FEWEST_TICKS_PER_SECOND:
        ticks_per_second, frame_ticks = 2 * ticks_per_second, 2 * frame_ticks
    tables = [
        _versioned(b"stsd", struct.pack(">I", 1), description),
        _table(b"stts", [[len(sizes), frame_ticks]]),
        _table(b"stss", np.flatnonzero(is_keyframe) + 1),
        _table(b"ctts", _runs((lags + delay) * frame_ticks)) if delay else b"",
        _table(b"stsc", [[1, len(sizes), 1]]),
        _versioned(b"stsz", struct.pack(">II", 0, len(sizes)), sizes.astype(">u4").tobytes()),
    ]

    def header(packets_offset: int) -> bytes:
        index = box(b"stbl", *tables, _table(b"stco", [packets_offset]))
        movie = _movie(index, description, ticks_per_second, len(sizes) * frame_ticks, delay * frame_ticks)
        file_type = box(b"ftyp", b"isom", struct.pack(">I", 512), b"isom", b"iso2", b"mp41")
        return file_type + movie + _data_header(int(sizes.sum()))

    return header(len(header(0)))


def _movie(index: bytes, description: bytes, ticks_per_second: int, length: int, start: int) -> bytes:
    width, height = struct.unpack_from(">HH", description, 32)
    clock = struct.pack(">16xIQ", ticks_per_second, length)
    in_this_file = _versioned(b"dref", struct.pack(">I", 1), _versioned(b"url ", flags=1))
    media = box(
        b"mdia",
        _versioned(b"mdhd", clock, struct.pack(">H2x", _UNKNOWN_LANGUAGE), version=1),
        _versioned(b"hdlr", struct.pack(">4x4s12x", b"vide"), b"VideoHandler\0"),
        box(b"minf", _versioned(b"vmhd", bytes(8), flags=1), box(b"dinf", in_this_file), index),
    )
    size = struct.pack(">II", width * _ONE, height * _ONE)
    track_header = _versioned(b"tkhd", struct.pack(">16xI4xQ16x", 1, length), _NO_TURN, size, version=1, flags=3)
    edit = box(b"edts", _versioned(b"elst", struct.pack(">IQqI", 1, length, start, _ONE), version=1)) if start else b""
    speed_and_volume, next_track = struct.pack(">IH10x", _ONE, 1 << 8), struct.pack(">24xI", 2)
    movie_header = _versioned(b"mvhd", clock, speed_and_volume, _NO_TURN, next_track, version=1)
    return box(b"moov", movie_header, box(b"trak", track_header, edit, media))


def _data_header(size: int) -> bytes:
    if size + 8 < 1 << 32:
        return struct.pack(">I4s", size + 8, b"mdat")
    return struct.pack(">I4sQ", 1, b"mdat", size + 16)


def _versioned(kind: bytes, *contents: bytes, version: int = 0, flags: int = 0) -> bytes:
    return box(kind, struct.pack(">I", version << 24 | flags), *contents)


def _table(kind: bytes, rows: Sequence[object] | Integers) -> bytes:
    return _versioned(kind, struct.pack(">I", len(rows)), np.asarray(rows).astype(">u4").tobytes())


def _runs(values: Integers) -> Integers:
    """Rows of a count and a value."""
    starts = np.flatnonzero(np.diff(values, prepend=values[0] - 1))
    return np.column_stack([np.diff(starts, append=len(values)), values[starts]])
