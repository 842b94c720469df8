"""Decodes JPEGs to the planes that they hold, for an encoder that would only turn RGB back into those."""

from collections.abc import Callable
from contextlib import suppress

import av

from robo_assets.media.images.decoding import ImageHeader, decode
from robo_assets.media.images.pictures import Pixels


def jpeg_decoder() -> Callable[[bytes, ImageHeader], av.VideoFrame | Pixels]:
    """Anything but a plain, whole, upright JPEG goes the usual way, to RGB or to the usual error."""
    decoder = av.CodecContext.create("mjpeg", "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count, decoder.options = 1, {"err_detect": "explode"}

    def to_frame(data: bytes, header: ImageHeader) -> av.VideoFrame | Pixels:
        whole = data.rstrip(b"\0")
        if header.plain_jpeg and header.orientation == 1 and whole.endswith(b"\xff\xd9"):
            with suppress(av.FFmpegError, ValueError):
                (frame,) = decoder.decode(av.Packet(whole))
                return frame
        return decode(data, header)

    return to_frame
