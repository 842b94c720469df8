"""Reads every nth frame of an MP4 clip, a few at a time and on one thread, and refuses a clip that is not whole."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, repeat
from pathlib import Path
from typing import cast

import av
from av.video.reformatter import VideoReformatter

from robo_assets.engine.errors import BadInput
from robo_assets.media.images.pictures import Pixels
from robo_assets.media.video.container import Packet, codec_of, decode_packets, has_hole, open_video, read_packets
from robo_assets.media.video.frame_runs import in_runs
from robo_assets.media.video.orientation import upright

# MP4 seeks by decoding time, which a frame's own time can follow by this many frames.
_REORDER_FRAMES = 16


@dataclass(frozen=True, slots=True)
class Clip:
    """The frames of one recording: a whole file, or a span of a file that holds many."""

    path: Path
    frames: int
    span: tuple[float, float] | None = None
    """Seconds from the first frame to just after the last. Each end is rounded to the nearest frame."""
    extra_at_rate: float | None = None
    """Frames after the last are passed over if the video has this rate. At another they are a sign of a mismatch."""

    def ticks(self, ticks_per_second: float) -> tuple[float, float]:
        """Its frames are those shown from the first of these until before the second."""
        if not self.span:
            return -math.inf, math.inf
        start, end = (seconds * ticks_per_second for seconds in self.span)
        half_a_frame = (end - start) / self.frames / 2
        return start - half_a_frame, end - half_a_frame


class ExtraFrames(BadInput):
    """A clip has more frames than it should."""


@dataclass(frozen=True, slots=True)
class VideoShape:
    frames: int
    height: int
    width: int
    rate: Fraction


def read_frames(clip: Clip, step: int = 1, decode_all: bool = False) -> Generator[Pixels, None, None]:
    """`decode_frames` as RGB."""
    return as_rgb(decode_frames(clip, step, decode_all))


def as_rgb(frames: Iterable[av.VideoFrame]) -> Generator[Pixels, None, None]:
    converter = VideoReformatter()
    for frame in frames:
        yield cast(Pixels, converter.reformat(frame, format="rgb24", threads=1).to_ndarray())


def decode_rows(clip: Clip, rows: Sequence[int], decode_all: bool = False) -> Iterator[av.VideoFrame]:
    """The frames with these numbers, which never fall and may repeat."""
    step, times = math.gcd(*rows) or clip.frames, Counter(rows)
    for number, frame in enumerate(decode_frames(clip, step, decode_all)):
        yield from repeat(frame, times[number * step])


def clip_packets(clip: Clip, stream: av.VideoStream) -> Iterator[tuple[Packet, bool]]:
    """The packets that a clip's frames depend on, each with whether it is one of them. `BadInput` if any is lost."""
    selection = _Selection(clip, 1, stream)
    for packet in selection.packets():
        if packet.pts is None:
            raise BadInput(f"{clip.path} is corrupt: it has a frame without a timestamp")
        is_own = not packet.is_discard and selection.first_tick <= packet.pts < selection.end_tick
        if (packet.dts or 0) >= selection.end_tick or (not is_own and selection.seen == clip.frames):
            break
        selection.seen += is_own
        yield packet, is_own
    selection.require_whole(clip.frames)


def decode_frames(clip: Clip, step: int, decode_all: bool) -> Iterator[av.VideoFrame]:
    """Frames 0, step, 2 x step and so on, upright. Ends in `BadInput` unless the clip has `clip.frames` frames.

    AV1 packets that no wanted frame depends on are counted and searched for holes but not decoded, unless
    `decode_all`. With LeRobot's keyframe every 2 frames and a step of 3, that is half of them.
    """
    with open_video(clip.path) as stream:
        selection = _Selection(clip, step, stream)
        # An AV1 packet is exactly one shown frame, in order. Other codecs reorder, so their frames must be seen.
        skipping = codec_of(stream) == "av1" and not decode_all
        frames = _decode_needed(stream, selection) if skipping else _decode_all(stream, selection)
        size, decoded = None, 0
        for frame in upright(chain.from_iterable(in_runs(frames)), clip.path):
            size = size or (frame.width, frame.height)
            if (frame.width, frame.height) != size:
                raise BadInput(f"{clip.path} changes its frame size from {size} to {(frame.width, frame.height)}")
            decoded += 1
            yield frame
        selection.require_whole(decoded)


def probe(path: Path, decode: bool = False) -> VideoShape:
    """A file's size, rate and frame count: from its packets, or with `decode`, from the frames that they give."""
    with open_video(path) as stream:
        frames = sum(1 for _ in (decode_packets(stream, read_packets(stream)) if decode else read_packets(stream)))
        codec = stream.codec_context
        return VideoShape(frames, codec.height, codec.width, Fraction(stream.average_rate or 0))


class _Selection:
    """Counts a clip's frames as their timestamps pass in order, and says which are wanted."""

    def __init__(self, clip: Clip, step: int, stream: av.VideoStream) -> None:
        self.clip, self.step, self.stream = clip, step, stream
        self.seen = 0
        self.finished = False
        self.first_tick, self.end_tick = clip.ticks(float(1 / (stream.time_base or 1)))
        self.frame_ticks = (self.end_tick - self.first_tick) / clip.frames if clip.span else 0.0

    def packets(self) -> Iterator[Packet]:
        """From the last keyframe at or before the clip's first frame, so a neighbour's damage is not this clip's."""
        if not self.clip.span:
            yield from read_packets(self.stream)
            return
        packets = read_packets(self.stream, self.first_tick - self.frame_ticks * _REORDER_FRAMES)
        lead_in: list[Packet] = []
        for packet in packets:
            if packet.is_keyframe and (packet.pts or 0) < self.first_tick + self.frame_ticks:
                lead_in.clear()
            lead_in.append(packet)
            if min(packet.pts or 0, packet.dts or 0) >= self.first_tick:
                break
        # Frames shown before a keyframe but stored after it need the previous keyframe too.
        yield from (packet for packet in lead_in if (packet.pts or 0) >= (lead_in[0].pts or 0))
        yield from packets

    def needed_packets(self) -> Iterator[Packet]:
        """`packets`, up to the next clip's, whose damage is not this clip's either."""
        own = 0
        for packet in self.packets():
            tick = packet.pts or 0
            begins_next = packet.is_keyframe and tick >= self.end_tick and own >= self.clip.frames
            if begins_next or (packet.dts or 0) >= self.end_tick:
                return
            own += self.first_tick <= tick < self.end_tick
            yield packet

    def wants(self, tick: int | None) -> bool:
        if tick is None:
            raise BadInput(f"{self.clip.path} is corrupt: it has a frame without a timestamp")
        if tick < self.first_tick:
            return False
        if tick >= self.end_tick:
            self.finished = True
            return False
        self.seen += 1
        self.finished = self.seen > self.clip.frames
        return not self.finished and (self.seen - 1) % self.step == 0

    def require_whole(self, decoded: int) -> None:
        clip = self.clip
        rate, extra = float(self.stream.average_rate or 0), self.seen > clip.frames
        if extra and clip.extra_at_rate:
            if not math.isclose(rate, clip.extra_at_rate, rel_tol=0.01):
                raise BadInput(f"{clip.path} has {rate:g} frames a second; wanted {clip.extra_at_rate:g}")
        elif self.seen != clip.frames:
            found = f"{self.seen}"
            if extra:
                counted = not clip.span and self.stream.frames >= self.seen
                found = f"{self.stream.frames}" if counted else f"more than {clip.frames}"
            where = " between {:.3f} s and {:.3f} s".format(*clip.span) if clip.span else ""
            raise (ExtraFrames if extra else BadInput)(f"{clip.path} has {found} frames{where}; wanted {clip.frames}")
        wanted = math.ceil(clip.frames / self.step)
        if decoded != wanted:
            raise BadInput(f"{clip.path} is corrupt: {decoded} of the {wanted} frames wanted could be decoded")


def _decode_all(stream: av.VideoStream, selection: _Selection) -> Iterator[av.VideoFrame]:
    for frame in decode_packets(stream, selection.needed_packets()):
        if selection.wants(frame.pts):
            yield frame
        if selection.finished:
            return


def _decode_needed(stream: av.VideoStream, selection: _Selection) -> Iterator[av.VideoFrame]:
    wanted: set[int | None] = set()
    waiting: list[Packet | None] = []

    def decode_waiting() -> Iterator[av.VideoFrame]:
        for packet in waiting:
            for frame in stream.codec_context.decode(packet):
                if frame.pts in wanted:
                    wanted.remove(frame.pts)
                    yield frame
        waiting.clear()

    for packet in selection.packets():
        is_wanted = not packet.is_discard and selection.wants(packet.pts)
        if selection.finished:
            break
        if packet.is_keyframe:
            waiting.clear()
        waiting.append(packet)
        if is_wanted:
            wanted.add(packet.pts)
        if is_wanted or has_hole(packet):
            yield from decode_waiting()
    waiting[:] = [None]  # Drops the unneeded tail, and drains the decoder.
    yield from decode_waiting()
