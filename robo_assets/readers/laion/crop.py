"""From a stored image to the square that a diffusion model trains on."""

from dataclasses import dataclass
from random import Random

import cv2
import numpy as np
from numpy.typing import NDArray

from robo_assets.media.images.decoding import decode, fit_short_side, largest_shrink
from robo_assets.media.images.pictures import Pixels


@dataclass(frozen=True)
class Crop:
    """A square of `min_share` to `max_share` of the short side, but never under `size`, so nothing is enlarged."""

    size: int
    min_share: float
    max_share: float
    at_random: bool
    """Otherwise it is the largest square allowed, in the centre."""
    flip_chance: float
    scaled_decode: bool

    def __post_init__(self) -> None:
        if not 0 < self.min_share <= self.max_share <= 1:
            raise ValueError(
                f"min_crop_f is {self.min_share} and max_crop_f {self.max_share}; wanted 0 < min <= max <= 1"
            )

    def __call__(self, image: bytes | Pixels, short_side: int, seed: int) -> NDArray[np.float32]:
        """Size x size x RGB, in -1 to 1."""
        random = Random(seed)
        if not isinstance(image, bytes):
            short_side = min(image.shape[:2])
        least, most = (max(self.size, int(short_side * share)) for share in (self.min_share, self.max_share))
        side = random.randint(least, most) if self.at_random else most
        if isinstance(image, bytes):
            image = decode(image, shrink=largest_shrink(side, self.size) if self.scaled_decode else 1)
            side = side * min(image.shape[:2]) // short_side
        top, left = (self._start(length - side, random) for length in image.shape[:2])
        square = fit_short_side(image[top : top + side, left : left + side], self.size)
        flipped = cv2.flip(square, 1) if random.random() < self.flip_chance else square
        # In this order, float32 gives exactly what `x / 127.5 - 1` does in float64.
        values = flipped.astype(np.float32)
        values -= 127.5
        values /= 127.5
        return values

    def _start(self, room: int, random: Random) -> int:
        return int(random.random() * (room + 1)) if self.at_random else room // 2
