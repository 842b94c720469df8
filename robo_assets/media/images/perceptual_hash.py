"""A 64-bit hash that most re-encoded and rescaled copies of a picture share.

Splits are a function of it, so it must never change. It uses integers only, and so is the same on every machine.
"""

import numpy as np
from PIL import Image

from robo_assets.media.images.decoding import ImageHeader, decode, largest_shrink

_SIDE = 32
_ANGLES = np.outer(np.arange(8), 2 * np.arange(_SIDE) + 1) * np.pi / (2 * _SIDE)
_LOW_FREQUENCIES = np.rint(np.cos(_ANGLES) * 4096).astype(np.int64)


def perceptual_hash(data: bytes, header: ImageHeader) -> str:
    """Which of the 8x8 lowest DCT terms of a 32x32 grey thumbnail lie above their median, in hexadecimal.

    It reads the whole image, so it raises `Undecodable` wherever `decode` would.
    """
    pixels = decode(data, header, largest_shrink(min(header.width, header.height), 4 * _SIDE))
    thumbnail = Image.fromarray(pixels).convert("L").resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    terms = (_LOW_FREQUENCIES @ np.asarray(thumbnail, np.int64) @ _LOW_FREQUENCIES.T).ravel()
    return np.packbits(terms > np.sort(terms)[31]).tobytes().hex()
