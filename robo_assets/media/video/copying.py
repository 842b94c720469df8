"""Moves video from file to file as packets, without decoding it. What it writes starts at 0, at a constant rate."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import cast

import av
import numpy as np
import xxhash

from robo_assets.engine.errors import BadInput
from robo_assets.media.video.appearance import appearance
from robo_assets.media.video.container import Packet, codec_of, decode_packets, has_hole, open_video, read_packets
from robo_assets.media.video.reader import Clip, clip_packets


@dataclass(frozen=True, slots=True)
class Scan:
    """What a clip's packets show."""

    digest: str
    """Of the packets. If more than those decides the pixels, a `+` and a hash of that follow."""
    codec: str
    size: tuple[int, int]
    parameters: str
    """A hash of what clips must agree in to share a file."""
    order: list[int]
    """The number of each packet's frame."""
    stands_alone: bool
    """It is upright, begins with a keyframe, needs no other frames, and is of a kind that every trainer decodes."""

    @property
    def delay(self) -> int:
        """By how many frames decoding must run ahead."""
        return max(place - frame for place, frame in enumerate(self.order))


def scan(clip: Clip) -> Scan:
    with open_video(clip.path) as stream:
        context, ticks, stands_alone = stream.codec_context, list[int](), True
        kind = (codec_of(stream), context.height, context.width, context.pix_fmt, context.extradata)
        parameters = xxhash.xxh3_64_hexdigest(repr(kind).encode())
        digest = xxhash.xxh3_64(parameters.encode())
        shown: dict[str, object] = {}
        for number, (packet, is_own) in enumerate(clip_packets(clip, stream)):
            if number == 0:
                shown = appearance(stream, packet, clip.path)
            digest.update(memoryview(packet))
            stands_alone &= is_own and (bool(ticks) or packet.is_keyframe)
            if is_own:
                ticks.append(packet.pts or 0)
        order = np.argsort(np.argsort(ticks)).tolist()
        stands_alone &= len(order) == clip.frames and order[0] == 0
        stands_alone &= context.pix_fmt == "yuv420p" and kind[0] in ("av1", "h264", "hevc")
        stands_alone &= "turn" not in shown
        suffix = f"+{xxhash.xxh3_64_hexdigest(repr(shown).encode())}" if shown else ""
        size = context.height, context.width
        return Scan(digest.hexdigest() + suffix, kind[0], size, parameters, order, stands_alone)


def copy_clip(clip: Clip, found: Scan, path: Path, rate: Fraction) -> bool:
    """For a clip that `stands_alone`. False if it must be decoded after all, because it may be damaged."""
    with open_video(clip.path) as stream, _muxing(path, stream, rate, found.delay) as muxer:
        for (packet, _), frame in zip(clip_packets(clip, stream), found.order, strict=True):
            if has_hole(packet):
                return False
            muxer.add(packet, frame)
    return True


def join_videos(paths: Sequence[Path], path: Path, rate: Fraction, delay: int) -> None:
    """Files of ours with equal `parameters`, one after another. `delay` is the largest of theirs."""
    with open_video(paths[0]) as first, _muxing(path, first, rate, delay, movflags="faststart") as muxer:
        for each in paths:
            with open_video(each) as stream:
                start, frames_per_tick = muxer.count, float(cast(Fraction, stream.time_base) * rate)
                for packet in read_packets(stream):
                    muxer.add(packet, start + round((packet.pts or 0) * frames_per_tick))


def sample_keyframes(path: Path, most: int) -> Iterable[av.VideoFrame]:
    """Keyframes from all through a video. They cost one frame's decoding each."""
    with open_video(path) as stream:
        length, last = stream.duration or 0, -1
        starts = (next(read_packets(stream, length * (2 * at + 1) / (2 * most)), None) for at in range(most))
        for packet in starts:
            if packet is None:
                raise BadInput(f"{path} is corrupt: its index leads to no frame")
            if packet.pts != last:
                last = packet.pts or 0
                yield from decode_packets(stream, [packet])
                stream.codec_context.flush_buffers()


class _Muxer:
    def __init__(self, video: av.container.OutputContainer, like: av.VideoStream, rate: Fraction, delay: int) -> None:
        self.count, self._delay, self._tick, self._video = 0, delay, 1 / rate, video
        self._stream = video.add_stream_from_template(like, opaque=True)
        self._stream.time_base = self._tick

    def add(self, packet: Packet, frame: int) -> None:
        packet.stream, packet.time_base = self._stream, self._tick
        packet.pts, packet.dts, packet.duration = frame, self.count - self._delay, 1
        self._video.mux_one(packet)
        self.count += 1


@contextmanager
def _muxing(path: Path, like: av.VideoStream, rate: Fraction, delay: int, **options: str) -> Iterator[_Muxer]:
    with av.open(str(path), "w", format="mp4", options=options) as video:
        yield _Muxer(video, like, rate, delay)
