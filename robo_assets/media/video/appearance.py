"""What an MP4 file says about its frames outside their packets. Tools correct that without touching a packet."""

from contextlib import suppress
from pathlib import Path

import av
from av.video.reformatter import ColorRange

from robo_assets.media.video.container import MAX_PIXELS, Packet
from robo_assets.media.video.orientation import NO_TURN, turn_of

# FFmpeg's numbers for "unspecified" and for the two names of BT.601, which all convert alike.
_USUAL_MATRICES = (2, 5, 6)
# A frame's header, and a whole frame.
_AV1_PICTURES = (3, 6)


def appearance(stream: av.VideoStream, keyframe: Packet, path: Path) -> dict[str, object] | None:
    """Empty for a video whose packets alone decide its pixels, and None if `keyframe`, which shows that, is damaged."""
    frame = _decode_alone(stream.codec_context, keyframe)
    if frame is None:
        return None
    found: dict[str, object] = {}
    turn, colours = turn_of(frame, path), _colours(frame)
    if turn != NO_TURN:
        found["turn"] = turn
    if colours != (None, False):
        untagged = av.CodecContext.create(stream.codec_context.name, "r")
        assert isinstance(untagged, av.VideoCodecContext)
        untagged.extradata, untagged.thread_count = stream.codec_context.extradata, 1
        untagged.options = {"max_pixels": str(MAX_PIXELS)}
        own = _decode_alone(untagged, keyframe)
        if own is not None and _colours(own) != colours:
            found["colours"] = colours
    return found


def leading_headers(keyframe: bytes, codec: bytes) -> bytes:
    """What a packet has before its picture, where colours and turns can be stated too. If in doubt, all of it."""
    position = 0
    with suppress(IndexError):
        while True:
            is_picture, size = _av1_unit(keyframe, position) if codec == b"av01" else _nal(keyframe, position, codec)
            if is_picture:
                return keyframe[:position]
            position += size
    return keyframe


def _av1_unit(data: bytes, start: int) -> tuple[bool, int]:
    """Whether it is part of a picture, and its size. The size is stored seven bits to a byte."""
    kind, has_extension, has_size = data[start] >> 3 & 15, data[start] >> 2 & 1, data[start] >> 1 & 1
    position, size = start + 1 + has_extension, 0
    for shift in range(0, 56, 7):
        size |= (data[position] & 127) << shift
        position += 1
        if data[position - 1] < 128:
            break
    return kind in _AV1_PICTURES, position - start + size if has_size else len(data)


def _nal(data: bytes, start: int, codec: bytes) -> tuple[bool, int]:
    """The same for H.264 and HEVC, whose units follow their size."""
    size, first = 4 + int.from_bytes(data[start : start + 4]), data[start + 4]
    is_picture = 1 <= first & 31 <= 5 if codec.startswith(b"avc") else first >> 1 < 32
    return is_picture and start + size <= len(data), size


def _decode_alone(decoder: av.VideoCodecContext, keyframe: Packet) -> av.VideoFrame | None:
    """None for a damaged frame, which whatever decodes the clip reports."""
    try:
        # A copy of the bytes, because a packet that an edit list hides gives no frame.
        frames = [*decoder.decode(av.Packet(bytes(keyframe))), *decoder.decode(None)]
    except av.FFmpegError:
        return None
    return frames[0] if frames else None


def _colours(frame: av.VideoFrame) -> tuple[int | None, bool]:
    """Its matrix unless that is the usual one, and whether it has the full range."""
    matrix = int(frame.colorspace)
    return None if matrix in _USUAL_MATRICES else matrix, frame.color_range == ColorRange.JPEG
