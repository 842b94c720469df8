"""H.264 and H.265 with a frame in each message, as in Foxglove's CompressedVideo and ROS's FFMPEGPacket."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TYPE_CHECKING

from robo_assets.episodes.sources.ros.decoding import Fields
from robo_assets.episodes.sources.ros.pictures import data_of, format_of

if TYPE_CHECKING:
    from av import VideoFrame

HAS_FRAME, IS_START = 1, 2
"""Flags of a message. Decoding can begin at a start, which has the parameter sets."""
_UNIT = re.compile(b"\x00\x00\x01(.)", re.DOTALL)


def flags_of(message: Fields) -> int:
    headers = [header[0] for header in _UNIT.findall(data_of(message))]
    if _codec(message) == "h264":
        types, slices, parameters = {header & 31 for header in headers}, range(1, 6), 7
    else:
        types, slices, parameters = {header >> 1 & 63 for header in headers}, range(22), 33
    return HAS_FRAME * (not types.isdisjoint(slices)) | IS_START * (parameters in types)


def decoded(messages: Iterable[tuple[int, Fields]]) -> Iterator[tuple[int, "VideoFrame"]]:
    """From numbered messages, the first of which is a start. Raises `ValueError`."""
    import av

    decoder, waiting, last = None, b"", -1
    for number, message in chain(messages, [(-1, {})]):
        if decoder is None:
            decoder = av.CodecContext.create(_codec(message), "r")
            decoder.thread_count, decoder.options = 1, {"err_detect": "explode"}
        assert isinstance(decoder, av.VideoCodecContext)
        packet = None
        if message:
            waiting += data_of(message)
            if not flags_of(message) & HAS_FRAME:
                continue
            packet, waiting = av.Packet(waiting), b""
            packet.pts = number
        try:
            frames = decoder.decode(packet)
        except av.FFmpegError as error:
            raise ValueError(f"cannot be decoded ({error.strerror})") from None
        for frame in frames:
            if frame.pts is None or frame.pts <= last:
                raise ValueError("has B-frames, so its messages' times are not those of its frames")
            if frame.is_corrupt:
                raise ValueError("is damaged, or follows a message that was lost")
            last = frame.pts
            yield last, frame


def _codec(message: Fields) -> str:
    name = format_of(message).partition(";")[0].lower()
    if not re.search("264|265|hevc", name):
        raise ValueError(f"is {name!r:.40} video; wanted H.264 or H.265")
    return "h264" if "264" in name else "hevc"
