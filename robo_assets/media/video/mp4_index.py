"""Reads where an MP4 file's video packets lie, so that they can be hashed and copied as ranges of bytes.

FFmpeg hands packets over one by one, which costs ten times as much. It still reads whatever is `UnusualIndex` here,
and it alone says what is wrong with a file. The boxes are those of ISO/IEC 14496-12.
"""

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]

_MAX_INDEX_BYTES = 256 << 20
_MAX_PACKETS = 1 << 24
_HEADER_OF_CODEC = {b"av01": b"av1C", b"avc1": b"avcC", b"avc3": b"avcC", b"hev1": b"hvcC", b"hvc1": b"hvcC"}
# Colours, the pixels' shape, interlacing and HDR.
_PICTURE_TAGS = (b"colr", b"pasp", b"fiel", b"clli", b"mdcv")
# What a description has before the boxes in it.
_FIXED_FIELDS = struct.Struct(">6xH16xHHII4xH32xHh")
_NORMAL_SPEED = 1 << 16


class UnusualIndex(Exception):
    """The index is damaged, or uses more of the format than is read here."""


@dataclass(frozen=True, slots=True, eq=False)
class Packets:
    """Some of a file's packets, in stored order."""

    offsets: Integers
    sizes: Integers
    ticks: Integers
    """When each is shown."""
    is_keyframe: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, cut: slice) -> "Packets":
        return Packets(self.offsets[cut], self.sizes[cut], self.ticks[cut], self.is_keyframe[cut])

    @property
    def order(self) -> Integers:
        """The number of each packet's frame."""
        return np.argsort(np.argsort(self.ticks))


@dataclass(frozen=True, slots=True, eq=False)
class Index:
    """Of a file's first video track."""

    description: bytes
    """The box that names the codec and holds its parameters and colour tags."""
    matrices: bytes
    """The movie's and the track's, which say how frames are turned."""
    ticks_per_second: int
    packets: Packets
    is_plain: bool
    """It lists its keyframes, and shows every frame, from time 0 on."""


def read_index(path: Path) -> Index:
    with _parsing():
        movie, file_size = _read_movie(path)
        if b"mvex" in dict(_boxes(movie)):
            raise UnusualIndex("more packets are listed in fragments")
        track = _video_track(movie)
        tables = dict(_boxes(_inside(track, b"mdia", b"minf", b"stbl")))
        sizes = _sizes(tables[b"stsz"])
        offsets = _offsets(tables, sizes)
        if sizes.min() < 1 or offsets.min() < 0 or offsets.max() > file_size or (offsets + sizes).max() > file_size:
            raise UnusualIndex("a packet lies outside the file")
        durations = _expanded(tables[b"stts"], len(sizes))
        delays = _expanded(tables[b"ctts"], len(sizes)) if b"ctts" in tables else np.zeros_like(sizes)
        header, track_header = _inside(movie, b"mvhd"), _inside(track, b"tkhd")
        ticks_per_second = _time_scale(_inside(track, b"mdia", b"mdhd"))
        start, length = _edit(track, ticks_per_second / _time_scale(header))
        ticks = durations.cumsum() - durations + delays - start
        is_in_order = durations[:-1].min(initial=1) > 0 and delays.min() >= 0
        is_plain = b"stss" in tables and is_in_order and ticks.min() == 0 and ticks.max() + 1 <= length
        packets = Packets(offsets, sizes, ticks, _keyframes(tables, len(sizes)))
        matrices = bytes(header[-64:-28]) + bytes(track_header[-44:-8])
        return Index(_description(tables[b"stsd"]), matrices, ticks_per_second, packets, bool(is_plain))


def read_description(path: Path) -> bytes:
    """`Index.description`, which a file with an unusual index has too."""
    with _parsing():
        track = _video_track(_read_movie(path)[0])
        return _description(_inside(track, b"mdia", b"minf", b"stbl", b"stsd"))


def count_packets(path: Path) -> int:
    """Of those in the index, which has none of a fragment's."""
    with _parsing():
        track = _video_track(_read_movie(path)[0])
        return int(struct.unpack_from(">I", _inside(track, b"mdia", b"minf", b"stbl", b"stsz"), 8)[0])


def box(kind: bytes, *contents: bytes) -> bytes:
    return b"".join([struct.pack(">I4s", 8 + sum(map(len, contents)), kind), *contents])


@contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except (struct.error, LookupError, ValueError, ZeroDivisionError) as error:
        raise UnusualIndex(f"its index cannot be read ({error!r})") from None


def _read_movie(path: Path) -> tuple[memoryview, int]:
    """What the `moov` box holds, and the file's size."""
    with io.FileIO(path) as file:
        file_size, position = os.fstat(file.fileno()).st_size, 0
        while position < file_size:
            kind, start, stop = _bounds(os.pread(file.fileno(), 16, position), file_size - position)
            if kind == b"moov" and stop <= _MAX_INDEX_BYTES:
                return memoryview(os.pread(file.fileno(), stop - start, position + start)), file_size
            position += stop
    raise UnusualIndex("it has no index")


def _bounds(data: bytes | memoryview, room: int) -> tuple[bytes, int, int]:
    """Of the box that `data` begins with: its kind, and where its content starts and stops."""
    size, kind = struct.unpack_from(">I4s", data)
    start, stop = (16, struct.unpack_from(">Q", data, 8)[0]) if size == 1 else (8, size or room)
    if not start <= stop <= room:
        raise UnusualIndex("a box is cut short")
    return kind, start, stop


def _boxes(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    while len(data) >= 8:
        kind, start, stop = _bounds(data, len(data))
        yield kind, data[start:stop]
        data = data[stop:]


def _inside(data: memoryview, *kinds: bytes) -> memoryview:
    """What the box at this path holds."""
    if not kinds:
        return data
    for kind, content in _boxes(data):
        if kind == kinds[0]:
            return _inside(content, *kinds[1:])
    raise UnusualIndex(f"it has no {kinds[0].decode()} box")


def _video_track(movie: memoryview) -> memoryview:
    for kind, track in _boxes(movie):
        if kind == b"trak" and bytes(_inside(track, b"mdia", b"hdlr")[8:12]) == b"vide":
            return track
    raise UnusualIndex("it has no video")


def _description(descriptions: memoryview) -> bytes:
    """With only what decoders need, so that it is the same in all clips of one camera, and names no maker."""
    ((codec, content),) = _boxes(descriptions[8:])
    inner = {kind: bytes(data) for kind, data in _boxes(content[_FIXED_FIELDS.size :])}
    if _HEADER_OF_CODEC[codec] not in inner:
        raise UnusualIndex("the codec's header is missing")
    width, height = struct.unpack_from(">HH", content, 24)
    # But for the size, these have the values that the standard prescribes.
    fields = _FIXED_FIELDS.pack(1, width, height, 72 << 16, 72 << 16, 1, 24, -1)
    needed = [box(kind, inner[kind]) for kind in (_HEADER_OF_CODEC[codec], *_PICTURE_TAGS) if kind in inner]
    return box(codec, fields, *needed)


def _time_scale(header: memoryview) -> int:
    is_wide = header[0] == 1
    return int(struct.unpack_from(">I", header, 20 if is_wide else 12)[0])


def _edit(track: memoryview, ticks_per_movie_tick: float) -> tuple[int, float]:
    """The tick from which frames are shown, and for how many ticks."""
    if b"edts" not in dict(_boxes(track)):
        return 0, np.inf
    edits = _inside(track, b"edts", b"elst")
    count, length, start, speed = struct.unpack_from(">IQqI" if edits[0] == 1 else ">IIiI", edits, 4)
    if count != 1 or not 0 <= start < 1 << 32 or speed != _NORMAL_SPEED:
        raise UnusualIndex("it has been edited")
    return start, length * ticks_per_movie_tick


def _table(data: memoryview, dtype: str, columns: int = 1) -> Integers:
    """[rows, columns]"""
    (rows,) = struct.unpack_from(">I", data, 4)
    return np.frombuffer(data, dtype, rows * columns, 8).astype(np.int64).reshape(rows, columns)


def _expanded(data: memoryview, packets: int) -> Integers:
    """A value for each packet, from a table of runs."""
    counts, values = _table(data, ">i4", 2).T
    return _repeated(values, counts, packets)


def _repeated(values: Integers, counts: Integers, total: int) -> Integers:
    if counts.sum() != total:
        raise UnusualIndex("its tables disagree")
    return np.repeat(values, counts)


def _sizes(data: memoryview) -> Integers:
    common_size, count = struct.unpack_from(">II", data, 4)
    if count > _MAX_PACKETS:
        raise UnusualIndex("it has too many packets")
    return np.full(count, common_size, np.int64) if common_size else _table(data[4:], ">u4")[:, 0]


def _offsets(tables: dict[bytes, memoryview], sizes: Integers) -> Integers:
    """Packets lie back to back in chunks, and only the chunks' offsets are stored."""
    chunks = (_table(tables[b"co64"], ">i8") if b"co64" in tables else _table(tables[b"stco"], ">u4"))[:, 0]
    first_chunks, counts, _ = _table(tables[b"stsc"], ">u4", 3).T
    per_chunk = _repeated(counts, np.diff(first_chunks, append=len(chunks) + 1), len(chunks))
    before: Integers = sizes.cumsum() - sizes
    return before + _repeated(chunks - before[per_chunk.cumsum() - per_chunk], per_chunk, len(sizes))


def _keyframes(tables: dict[bytes, memoryview], packets: int) -> NDArray[np.bool_]:
    if b"stss" not in tables:
        return np.ones(packets, bool)
    numbered_from_one = np.zeros(packets + 1, bool)
    numbered_from_one[_table(tables[b"stss"], ">u4")] = True
    return numbered_from_one[1:]
