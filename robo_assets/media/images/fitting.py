"""Gets a picture to a size of another shape: by stretching it, by cutting its sides, or between black bars."""

from typing import Literal, NamedTuple

import numpy as np

from robo_assets.media.images.pictures import Pixels

Fit = Literal["stretch", "crop", "pad"]
Size = tuple[int, int]
"""Height and width."""
Box = tuple[int, int, int, int]
"""Top, left, height and width."""


class Framing(NamedTuple):
    """A picture is cut to `crop`, and then brought to `size` by `fit`."""

    size: Size | None = None
    fit: Fit = "stretch"
    crop: Box | None = None

    def size_from(self, height: int, width: int) -> Size:
        return self.size or (self.crop[2:] if self.crop else (height, width))

    def misfit(self, height: int, width: int) -> str | None:
        """Why pictures of this size cannot be cut so."""
        top, left, down, across = self.crop or (0, 0, height, width)
        if top + down <= height and left + across <= width:
            return None
        return f"is {[height, width]}, and `crop` {[top, left, down, across]} (top, left, height, width) goes beyond it"

    def cropped(self, pixels: Pixels) -> Pixels:
        if self.crop is None:
            return pixels
        top, left, down, across = self.crop
        return pixels[top : top + down, left : left + across]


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
    padded = np.zeros((down, across, *pixels.shape[2:]), pixels.dtype)
    padded[top : top + height, left : left + width] = pixels
    return padded


def fitted(pixels: Pixels, size: Size, fit: Fit) -> Pixels:
    """Averages areas where it shrinks, and is bilinear where it grows. Depth takes the nearest pixel."""
    import cv2

    if pixels.shape[:2] == size:
        return pixels
    cv2.setNumThreads(1)
    pixels = reshaped(pixels, size, fit)
    if pixels.dtype == np.uint16:  # Blending would invent surfaces at edges and holes.
        return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    shrinks = pixels.shape[0] >= size[0] and pixels.shape[1] >= size[1]
    return np.asarray(cv2.resize(pixels, size[::-1], interpolation=cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR))
