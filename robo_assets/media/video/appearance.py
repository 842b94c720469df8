"""What an MP4 file says about its frames outside their packets. Tools correct that without touching a packet."""

from pathlib import Path

import av
from av.video.reformatter import ColorRange

from robo_assets.media.video.container import MAX_PIXELS, Packet
from robo_assets.media.video.orientation import NO_TURN, turn_of

# FFmpeg's numbers for "unspecified" and for the two names of BT.601, which all convert alike.
_USUAL_MATRICES = (2, 5, 6)


def appearance(stream: av.VideoStream, keyframe: Packet, path: Path) -> dict[str, object]:
    """Empty for a video whose packets alone decide its pixels. It decodes `keyframe`, which alone shows the rest."""
    found: dict[str, object] = {}
    if (frame := _decode_alone(stream.codec_context, keyframe)) is None:
        return found
    if (turn := turn_of(frame, path)) != NO_TURN:
        found["turn"] = turn
    if (colours := _colours(frame)) != (None, False):
        untagged = av.CodecContext.create(stream.codec_context.name, "r")
        assert isinstance(untagged, av.VideoCodecContext)
        untagged.extradata, untagged.thread_count = stream.codec_context.extradata, 1
        untagged.options = {"max_pixels": str(MAX_PIXELS)}
        own = _decode_alone(untagged, keyframe)
        if own is not None and _colours(own) != colours:
            found["colours"] = colours
    return found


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
