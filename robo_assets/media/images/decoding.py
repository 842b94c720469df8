"""Encoded still images to upright 8-bit RGB, under one policy on every path.

EXIF orientation is applied (XMP's is not), transparency is laid over white, grey is repeated in three channels,
CMYK is converted without a colour profile, 16 bits keep their high byte, and an animation gives its first frame.
"""

import io
import struct
import warnings
from dataclasses import dataclass

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, UnidentifiedImageError

from robo_assets.media.images.pictures import Pixels

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP")
SHRINKS = (8, 4, 2, 1)
"""What a JPEG's sides can be divided by while it is decoded, for less work."""

# Pillow reads from memory here, so an OSError is about the data and never about a disk.
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, IndexError, TypeError, KeyError, struct.error)
# For each EXIF orientation: swap the axes, then the step along rows and along columns.
_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


class Undecodable(ValueError):
    """The bytes are not a whole image in one of `FORMATS`."""


class TooManyPixels(Undecodable):
    """Raised from the header alone, before any memory is set aside."""


@dataclass(frozen=True, slots=True)
class ImageHeader:
    """An image's size once it is upright, and how to decode it."""

    width: int
    height: int
    orientation: int
    plain_jpeg: bool


def read_header(data: bytes) -> ImageHeader:
    size = _plain_jpeg_size(data)
    if size and b"Exif\0\0" not in data:
        return ImageHeader(*size, orientation=1, plain_jpeg=True)
    # Pillow warns of every oddity in EXIF, and web images are full of them.
    with warnings.catch_warnings(action="ignore"):
        image = _open(data)
        orientation = _orientation(image)
    width, height = image.size[::-1] if orientation >= 5 else image.size
    return ImageHeader(width, height, orientation, plain_jpeg=size is not None)


def decode(data: bytes, header: ImageHeader | None = None, shrink: int = 1) -> Pixels:
    """Height x width x RGB. A plain JPEG comes out `shrink` times smaller each way; anything else, whole."""
    header = header or read_header(data)
    pixels = _decode_jpeg(data, header, shrink) if header.plain_jpeg else None
    if pixels is None:
        pixels = _decode_with_pillow(data)
    if header.orientation == 1:
        return pixels
    swap, down, across = _UPRIGHT[header.orientation]
    return np.ascontiguousarray((pixels.swapaxes(0, 1) if swap else pixels)[::down, ::across])


def largest_shrink(side: float, wanted: float) -> int:
    """The most that `side` can be divided by and still be `wanted` long."""
    return next((shrink for shrink in SHRINKS if side / shrink >= wanted), 1)


def squash(pixels: Pixels, size: int) -> Pixels:
    """A square of `size`, by Pillow's bilinear filter. The aspect ratio is not kept."""
    if pixels.shape[:2] == (size, size):
        return pixels
    return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BILINEAR))


def resize_by_area(pixels: Pixels, width: int, height: int) -> Pixels:
    """By OpenCV's area filter."""
    if pixels.shape[:2] == (height, width):
        return pixels
    import cv2

    return np.asarray(cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA))


def fit_short_side(pixels: Pixels, size: int) -> Pixels:
    """The short side becomes `size`. The aspect ratio is kept."""
    height, width = pixels.shape[:2]
    scale = size / min(height, width)
    return resize_by_area(pixels, round(width * scale), round(height * scale))


def _plain_jpeg_size(data: bytes) -> tuple[int, int] | None:
    if not data.startswith(b"\xff\xd8"):
        return None
    try:
        height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    except (ValueError, KeyError):
        return None
    # libjpeg-turbo and Pillow agree exactly on these, but not on CMYK.
    return (width, height) if colours in ("YCbCr", "Gray", "RGB") else None


def _decode_jpeg(data: bytes, header: ImageHeader, shrink: int) -> Pixels | None:
    """None for a file with a harmless flaw, such as stray bytes between markers, which Pillow passes over."""
    width, height = (header.height, header.width) if header.orientation >= 5 else (header.width, header.height)
    least = {"min_width": -(-width // shrink), "min_height": -(-height // shrink)} if shrink > 1 else {}
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(data, **least)
    except ValueError as error:
        if "premature end" in str(error).lower():
            raise Undecodable("the JPEG is cut short") from None
        return None
    return pixels


def _open(data: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        raise Undecodable(f"begins with {data[:12]!r}; wanted {', '.join(FORMATS)}") from None
    except Image.DecompressionBombError as error:
        raise TooManyPixels(str(error)) from None
    except _DAMAGE as error:
        raise Undecodable(str(error)) from None


def _orientation(image: Image.Image) -> int:
    exif = Image.Exif()
    try:
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(ExifTags.Base.Orientation)
    except _DAMAGE:
        return 1
    return orientation if isinstance(orientation, int) and orientation in _UPRIGHT else 1


def _decode_with_pillow(data: bytes) -> Pixels:
    with warnings.catch_warnings(action="ignore"):
        image = _open(data)
        try:
            return np.asarray(_to_rgb(image))
        except _DAMAGE as error:
            if "out of memory" in str(error):
                raise MemoryError(str(error)) from None
            raise Undecodable(str(error)) from None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
