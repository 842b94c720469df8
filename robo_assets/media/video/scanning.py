"""Hashes a clip's packets and finds out whether they can be copied, without decoding them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import cast

import av
import numpy as np
import xxhash

from robo_assets.engine.errors import BadInput
from robo_assets.media.video.appearance import appearance, leading_headers
from robo_assets.media.video.container import Packet, codec_of, has_hole, may_have_hole, open_video
from robo_assets.media.video.mp4_index import Index, Packets, UnusualIndex, read_description, read_index
from robo_assets.media.video.reader import Clip, clip_packets

_BLOCK_BYTES = 4 << 20
_FORMATS_KEPT = 64


@dataclass(frozen=True, slots=True)
class VideoFormat:
    codec: str
    size: tuple[int, int]
    pixel_format: str | None
    codec_hash: str
    """Of those, and of the codec's own header."""
    appearance: dict[str, object] | None
    """None if the first frame is damaged."""

    @property
    def suffix(self) -> str:
        return f"+{xxhash.xxh3_64_hexdigest(repr(self.appearance).encode())}" if self.appearance else ""

    @property
    def suits_every_trainer(self) -> bool:
        is_upright = "turn" not in (self.appearance or {})
        return is_upright and self.pixel_format == "yuv420p" and self.codec in ("av1", "h264", "hevc")


@dataclass(frozen=True, slots=True)
class Scan:
    """What a clip's packets show."""

    digest: str
    """Of the packets. If more than those decides the pixels, a `+` and a hash of that follow."""
    format: VideoFormat
    description: bytes
    packets: Packets
    stands_alone: bool
    """It is upright, begins with a keyframe, needs no other frames, and is of a kind that every trainer decodes."""
    has_hole: bool
    """It may be damaged, which only decoding can tell."""

    @property
    def parameters(self) -> str:
        """A hash of what clips must agree in to share a file."""
        return self.format.codec_hash + self.format.suffix


def scan(clip: Clip) -> Scan:
    """Both ways give the same result. The first takes a tenth of the time, and suits nearly all clips."""
    try:
        return scan_by_index(clip)
    except UnusualIndex:
        return scan_by_packet(clip)


def scan_by_index(clip: Clip) -> Scan:
    index = _shared_index(clip.path, _stamp(clip.path)) if clip.span else read_index(clip.path)
    packets = _own_packets(clip, index)
    video_format = _remembered_format(clip, index, packets)
    digest, holed = xxhash.xxh3_64(video_format.codec_hash.encode()), False
    for block, sizes in read_blocks(clip.path, packets):
        digest.update(block)
        if not holed and may_have_hole(block):
            holed = any(has_hole(block[start:stop]) for start, stop in pairwise([0, *sizes.cumsum()]))
    stands_alone = video_format.suits_every_trainer
    return Scan(digest.hexdigest() + video_format.suffix, video_format, index.description, packets, stands_alone, holed)


def scan_by_packet(clip: Clip) -> Scan:
    own, needs_others, holed, video_format = [], False, False, None
    with open_video(clip.path) as stream:
        for packet, is_own in clip_packets(clip, stream):
            if video_format is None:
                video_format = _read_format(stream, packet, clip.path)
                digest = xxhash.xxh3_64(video_format.codec_hash.encode())
            digest.update(memoryview(packet))
            holed = holed or has_hole(packet)
            if is_own:
                own.append((packet.pos or -1, packet.size, packet.pts, packet.is_keyframe))
            else:
                needs_others = True
    if video_format is None:
        raise BadInput(f"{clip.path} has no frames")
    offsets, sizes, ticks, is_keyframe = np.array(own, np.int64).T
    packets, description = Packets(offsets, sizes, ticks, is_keyframe.astype(bool)), b""
    with suppress(UnusualIndex):
        description = read_description(clip.path)
    can_be_copied = bool(description) and bool(offsets.min() > 0) and not needs_others
    stands_alone = can_be_copied and _is_whole(clip, packets) and video_format.suits_every_trainer
    return Scan(digest.hexdigest() + video_format.suffix, video_format, description, packets, stands_alone, holed)


def read_blocks(path: Path, packets: Packets) -> Iterator[tuple[bytes, np.ndarray]]:
    """The packets' bytes, a few megabytes at a time, with the sizes of the packets in them."""
    ends = packets.offsets + packets.sizes
    is_apart = packets.offsets[1:] != ends[:-1]
    fills_block = np.diff(packets.sizes.cumsum() // _BLOCK_BYTES) > 0
    with open(path, "rb") as file:
        for start, stop in pairwise([0, *np.flatnonzero(is_apart | fills_block) + 1, len(packets)]):
            file.seek(packets.offsets[start])
            block = file.read(ends[stop - 1] - packets.offsets[start])
            if file.tell() != ends[stop - 1]:
                raise BadInput(f"{path} is truncated or corrupt (it ends inside a frame); wanted an MP4 video")
            yield block, packets.sizes[start:stop]


def _own_packets(clip: Clip, index: Index) -> Packets:
    packets = index.packets
    if clip.span:
        first_tick, end_tick = clip.ticks(index.ticks_per_second)
        own = np.flatnonzero((first_tick <= packets.ticks) & (packets.ticks < end_tick))
        if len(own) != clip.frames or own[-1] - own[0] != len(own) - 1:
            raise UnusualIndex("the span is not a run of packets")
        packets = packets[own[0] : own[-1] + 1]
    if not index.is_plain or not _is_whole(clip, packets):
        raise UnusualIndex("the clip is not exactly these packets")
    return packets


def _is_whole(clip: Clip, packets: Packets) -> bool:
    return len(packets) == clip.frames and bool(packets.is_keyframe[0] and packets.ticks.argmin() == 0)


_formats: dict[tuple[bytes, ...], VideoFormat] = {}


def _remembered_format(clip: Clip, index: Index, packets: Packets) -> VideoFormat:
    """Finding it out means decoding a frame. A camera's clips have the same headers, and those decide it."""
    with open(clip.path, "rb") as file:
        first_of_file = os.pread(file.fileno(), index.packets.sizes[0], index.packets.offsets[0])
        first_of_clip = os.pread(file.fileno(), packets.sizes[0], packets.offsets[0])
    codec = index.description[4:8]
    key = index.description, index.matrices, *(leading_headers(each, codec) for each in (first_of_file, first_of_clip))
    video_format = _formats.get(key)
    if video_format is None:
        with open_video(clip.path) as stream:
            video_format = _read_format(stream, cast(Packet, av.Packet(first_of_clip)), clip.path)
        if len(_formats) >= _FORMATS_KEPT:
            _formats.clear()
        if video_format.appearance is not None and video_format.pixel_format:
            _formats[key] = video_format
    return video_format


def _read_format(stream: av.VideoStream, keyframe: Packet, path: Path) -> VideoFormat:
    context, codec = stream.codec_context, codec_of(stream)
    height, width, pixel_format = context.height, context.width, context.pix_fmt
    codec_hash = xxhash.xxh3_64_hexdigest(repr((codec, height, width, pixel_format, context.extradata)).encode())
    return VideoFormat(codec, (height, width), pixel_format, codec_hash, appearance(stream, keyframe, path))


def _stamp(path: Path) -> tuple[int, ...]:
    status = os.stat(path)
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@lru_cache(maxsize=16)
def _shared_index(path: Path, stamp: tuple[int, ...]) -> Index:
    return read_index(path)
