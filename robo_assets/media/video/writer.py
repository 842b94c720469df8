"""Writes frames to an MP4 file as they come, on one thread, so that equal frames give equal bytes."""

import os
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.frame import PictureType
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from robo_assets.media.images.pictures import Pixels

# What players take a video to be when it does not say.
_UNTAGGED: dict[str, Any] = {"dst_colorspace": Colorspace.ITU601, "dst_color_range": ColorRange.MPEG}


def write_video(
    path: Path, frames: Iterable[Pixels | av.VideoFrame], rate: Fraction, codec: str, options: Mapping[str, str]
) -> None:
    """Writes untagged yuv420p, from RGB [height, width, 3], its three planes as [1.5 x height, width], or a decoder.

    Each frame is used before the next is asked for, so `frames` may reuse its buffer.
    """
    converter = VideoReformatter()
    with open(path, "wb") as file, av.open(file, "w", format="mp4") as video:
        stream = video.add_stream(codec, rate=rate, options=_repeatable(codec, options))
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.thread_count = "yuv420p", 1
        for number, pixels in enumerate(frames):
            if isinstance(pixels, av.VideoFrame):
                frame = converter.reformat(pixels, format="yuv420p", threads=1, **_UNTAGGED)
                frame.pict_type, frame.time_base = PictureType.NONE, 1 / rate
            else:
                frame = av.VideoFrame.from_numpy_buffer(pixels, format="rgb24" if pixels.ndim == 3 else "yuv420p")
            if number == 0:
                encoder.height, encoder.width = frame.height, frame.width
                _open_at_same_priority(encoder)
            # Bicubic is what the ffmpeg command halves the colour planes with.
            frame = converter.reformat(frame, format="yuv420p", interpolation="BICUBIC", threads=1)
            frame.pts = number
            video.mux(stream.encode(frame))
        video.mux(stream.encode(None))


def _repeatable(codec: str, options: Mapping[str, str]) -> dict[str, str]:
    """At some sizes, such as 224x224, x264's rate control for AVX-512 reads memory that it has not written.

    A constant quantiser has no rate control, and keeps the bytes that earlier releases gave.
    """
    if codec != "libx264" or "qp" in options:
        return dict(options)
    parameters = filter(None, ["cpu-independent=1", options.get("x264-params")])
    return {**options, "x264-params": ":".join(parameters)}


def _open_at_same_priority(encoder: av.VideoCodecContext) -> None:
    """Under root, SVT-AV1 gives the thread that opens it real-time priority, and never takes it back.

    Every later thread and child process would inherit that, and those that spin, as torch's do, can freeze the machine.
    """
    policy, priority = os.sched_getscheduler(0), os.sched_getparam(0)
    try:
        encoder.open()
    finally:
        if os.sched_getscheduler(0) != policy:
            os.sched_setscheduler(0, policy, priority)
