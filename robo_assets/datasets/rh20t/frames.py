"""A video's frames as JPEGs, one at a time, with the very bytes that OpenCV's VideoCapture, resize and imencode give.

PyAV does the decoding because OpenCV hides damage and I/O errors, and follows playlists that pose as videos.
"""

from collections.abc import Generator
from pathlib import Path

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from robo_assets.media.video.container import decode_packets, open_video, read_packets
from robo_assets.media.video.orientation import upright


def decode(path: Path) -> Generator[av.VideoFrame, None, None]:
    """Every frame of an MP4. `BadInput` at the first sign of damage."""
    with open_video(path) as stream:
        yield from upright(decode_packets(stream, read_packets(stream)), path)


class JpegEncoder:
    def __init__(self, width: int, height: int, quality: int) -> None:
        cv2.setNumThreads(1)
        self._size = (width, height)
        self._parameters = [cv2.IMWRITE_JPEG_QUALITY, quality]
        self._reformatter = VideoReformatter()
        self.enlarged = False

    def encode(self, frame: av.VideoFrame) -> bytes:
        converted = self._reformatter.reformat(frame, format="bgr24", interpolation="BICUBIC", threads=1)
        pixels: np.ndarray = converted.to_ndarray()
        if (frame.width, frame.height) != self._size:
            self.enlarged |= frame.width < self._size[0] or frame.height < self._size[1]
            pixels = cv2.resize(pixels, self._size)
        return cv2.imencode(".jpg", pixels, self._parameters)[1].tobytes()
