"""Gets a picture to a size of another shape: by stretching it, by cutting its sides, or between black bars."""

from typing import Literal

import numpy as np

from robo_assets.media.images.pictures import Pixels

Fit = Literal["stretch", "crop", "pad"]
Size = tuple[int, int]
"""Height and width."""


def reshaped(pixels: Pixels, size: Size, fit: Fit) -> Pixels:
    """Cut or padded about its centre to the shape of `size`, and not yet scaled."""
    if fit == "stretch":
        return pixels
    height, width = pixels.shape[:2]
    scale = (min if fit == "crop" else max)(height / size[0], width / size[1])
    down, across = (max(1, round(side * scale)) for side in size)
    top, left = abs(height - down) // 2, abs(width - across) // 2
    if fit == "crop":
        return pixels[top : top + down, left : left + across]
    padded = np.zeros((down, across, 3), np.uint8)
    padded[top : top + height, left : left + width] = pixels
    return padded


def fitted(pixels: Pixels, size: Size, fit: Fit) -> Pixels:
    """Averages areas where it shrinks, and is bilinear where it grows."""
    import cv2

    if pixels.shape[:2] == size:
        return pixels
    cv2.setNumThreads(1)
    pixels = reshaped(pixels, size, fit)
    shrinks = pixels.shape[0] >= size[0] and pixels.shape[1] >= size[1]
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR))
