"""The pixels of one message: Image, CompressedImage and compressedDepth, and Foxglove's likes of them."""

import base64
import re
import struct
from typing import Literal

import numpy as np

from robo_assets.episodes.depth import decode_depth, millimetres
from robo_assets.episodes.record import MAX_PIXELS
from robo_assets.episodes.sources.ros.decoding import Fields
from robo_assets.media.images.decoding import Undecodable, decode, read_header

Storage = Literal["raw", "file", "video"]
UNORDERED = ("8UC3", "8UC4")
"""These encodings do not say which channel is red."""

_VIDEO = re.compile(r"264|265|hevc|vp[89]|av1")
# An encoding's type and channels, and OpenCV's name for the way to RGB. OpenCV names a Bayer pattern by its second row.
_ENCODINGS = {
    **{
        f"{name}{bits}": (f"u{bits // 8}", channels, conversion)
        for bits in (8, 16)
        for name, channels, conversion in (
            ("rgb", 3, ""),
            ("bgr", 3, "BGR2RGB"),
            ("rgba", 4, "RGBA2RGB"),
            ("bgra", 4, "BGRA2RGB"),
            ("mono", 1, "GRAY2RGB"),
            ("bayer_rggb", 1, "BayerBG2RGB"),
            ("bayer_bggr", 1, "BayerRG2RGB"),
            ("bayer_gbrg", 1, "BayerGR2RGB"),
            ("bayer_grbg", 1, "BayerGB2RGB"),
        )
    },
    **dict.fromkeys(("yuv422", "uyvy"), ("u1", 2, "YUV2RGB_UYVY")),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), ("u1", 2, "YUV2RGB_YUY2")),
    "8UC1": ("u1", 1, "GRAY2RGB"),
    "8UC3": ("u1", 3, ""),
    "8UC4": ("u1", 4, "RGBA2RGB"),
    "16UC1": ("u2", 1, ""),
    "32FC1": ("f4", 1, ""),
}
_DEPTH_HEADER = struct.Struct("<4xff")
_PNG = b"\x89PNG"
_GREY_16_BITS = b"\x10\x00"


def storage_of(message: Fields) -> Storage | None:
    """By its fields, so that copies of the usual types under other names count too. None if it is no picture."""
    if "data" not in message or not isinstance(message.get("format", message.get("encoding")), str):
        return None
    if {"encoding", "step", "width", "height"} <= message.keys():
        return "raw"
    if _VIDEO.search(format_of(message).partition(";")[0].lower()):
        return "video"
    return "file" if "format" in message else None


def format_of(message: Fields) -> str:
    return str(message.get("format", message.get("encoding")))


def data_of(message: Fields) -> bytes:
    data = message["data"]
    return base64.b64decode(data) if isinstance(data, str) else bytes(data)


def is_depth(message: Fields, topic: str) -> bool:
    """16 bits of grey may as well be an infrared picture, unless the encoding or the topic's name says depth."""
    stated, storage = format_of(message), storage_of(message)
    if storage == "video":
        return False
    if stated.startswith(("16UC1", "32FC1")) or "compressedDepth" in stated:
        return True
    if storage == "raw":
        return stated == "mono16" and "depth" in topic.lower()
    data = data_of(message)
    return data.startswith(_PNG) and data[24:26] == _GREY_16_BITS and "depth" in topic.lower()


def is_plain_file(message: Fields) -> bool:
    """Whether it is a JPEG or PNG file in true colours. `compressed bgr8` is: that tells of OpenCV's input."""
    return storage_of(message) == "file" and not re.search(r"^bayer_|compressed rgb", format_of(message))


def colour(message: Fields) -> np.ndarray:
    """RGB, or `ValueError`."""
    import cv2

    encoding = format_of(message).partition(";")[0]
    if storage_of(message) == "raw":
        pixels = _raw(message)
    else:
        pixels = _decoded_file(data_of(message))
        if not encoding.startswith("bayer_"):
            return pixels if is_plain_file(message) else np.ascontiguousarray(pixels[..., ::-1])
        pixels = pixels[..., 0]
    if encoding not in _ENCODINGS or encoding in ("16UC1", "32FC1"):
        raise ValueError(f"is {encoding!r:.40}; wanted colour or grey")
    pixels = np.ascontiguousarray(pixels if pixels.itemsize == 1 else pixels >> 8, np.uint8)
    conversion = _ENCODINGS[encoding][2]
    try:
        return cv2.cvtColor(pixels, getattr(cv2, f"COLOR_{conversion}")) if conversion else pixels
    except cv2.error:
        raise ValueError(f"is {pixels.shape[1]}x{pixels.shape[0]}, which {encoding} cannot be") from None


def depth(message: Fields) -> np.ndarray:
    """Millimetres, or `ValueError`."""
    if storage_of(message) == "raw":
        return millimetres(_raw(message))
    stated, data = format_of(message), data_of(message)
    if "compressedDepth" not in stated or data.startswith(_PNG):
        return millimetres(decode_depth(data))
    if len(data) < 2 * _DEPTH_HEADER.size:
        raise ValueError(f"has only {len(data)} bytes")
    packed = data[_DEPTH_HEADER.size :]
    codes = decode_depth(packed) if packed.startswith(_PNG) else _rvl(packed)
    if not stated.startswith("32FC1"):
        return millimetres(codes)
    scale, shift = _DEPTH_HEADER.unpack_from(data)
    with np.errstate(all="ignore"):
        return millimetres(np.where(codes == 0, np.nan, scale / (codes.astype(np.float64) - shift)))


def _decoded_file(data: bytes) -> np.ndarray:
    try:
        header = read_header(data)
        _require_modest(header.height, header.width)
        return decode(data, header)
    except Undecodable as error:
        raise ValueError(str(error)) from None


def _raw(message: Fields) -> np.ndarray:
    height, width, step, encoding = (message[name] for name in ("height", "width", "step", "encoding"))
    if encoding not in _ENCODINGS:
        raise ValueError(f"has the encoding {encoding!r:.40}; wanted RGB, BGR, grey, Bayer, YUV 4:2:2 or depth")
    _require_modest(height, width)
    kind, channels, _ = _ENCODINGS[encoding]
    dtype, data = np.dtype((">" if message.get("is_bigendian") else "<") + kind), data_of(message)
    used = width * channels * dtype.itemsize
    if step < used or len(data) != height * step:
        raise ValueError(f"has {len(data):,} bytes in rows of {step:,}; wanted {height} rows of at least {used:,}")
    rows = np.frombuffer(data, np.uint8).reshape(height, step)[:, :used].copy()
    return rows.view(dtype).astype(kind, copy=False).reshape(height, width, channels)


def _rvl(packed: bytes) -> np.ndarray:
    """Wilson's RVL: counts of holes and of readings in turn, and each reading as its step from the last."""
    width, height = struct.unpack_from("<II", packed)
    _require_modest(height, width)
    words = np.frombuffer(packed, "<u4", (len(packed) - 8) // 4, 8)
    nibbles = (words[:, None] >> np.arange(28, -1, -4) & 15).ravel()
    # A number has three bits in each nibble, lowest first. The fourth bit says that another nibble follows.
    starts = np.flatnonzero(np.append(True, nibbles[:-1] < 8))
    places = np.arange(len(nibbles)) - np.repeat(starts, np.diff(starts, append=len(nibbles)))
    numbers = np.add.reduceat((nibbles & 7) << 3 * places.clip(max=10), starts)
    steps, is_reading = np.zeros(height * width, np.int64), np.zeros(height * width, bool)
    pixel = place = 0
    while pixel < len(steps):
        holes, readings = numbers[place : place + 2]
        pixel, place = pixel + holes, place + 2
        zigzag = numbers[place : place + readings]
        if len(zigzag) < readings or pixel + readings > len(steps):
            raise ValueError("is damaged RVL")
        steps[pixel : pixel + readings], is_reading[pixel : pixel + readings] = (zigzag >> 1) ^ -(zigzag & 1), True
        pixel, place = pixel + readings, place + readings
    return np.asarray(steps.cumsum() * is_reading, np.uint16).reshape(height, width)


def _require_modest(height: int, width: int) -> None:
    if not 0 < height * width <= MAX_PIXELS:
        raise ValueError(f"is {width}x{height}; wanted 1 to {MAX_PIXELS:,} pixels")
