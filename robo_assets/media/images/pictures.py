"""Small pictures for the UI and the dataset card, from uint8 RGB arrays."""

import io
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from robo_assets.engine.step import Picture

Pixels = NDArray[np.uint8]

# Under 200 KB once it is base64 in a page.
MAX_BYTES = 140_000
WIDTH = 480
"""What fits Dagster's dialog, which does not shrink a picture."""
_GAP = 4


def tile(images: Sequence[Pixels], columns: int, height: int) -> Pixels:
    """Images scaled to one height and laid out in rows on white."""
    scaled = [
        Image.fromarray(image).resize((max(1, round(image.shape[1] * height / image.shape[0])), height))
        for image in images
    ]
    rows = [scaled[start : start + columns] for start in range(0, len(scaled), columns)]
    width = max(sum(image.width + _GAP for image in row) for row in rows) - _GAP
    sheet = Image.new("RGB", (width, len(rows) * (height + _GAP) - _GAP), "white")
    for number, row in enumerate(rows):
        left = 0
        for image in row:
            sheet.paste(image, (left, number * (height + _GAP)))
            left += image.width + _GAP
    return np.asarray(sheet)


def still(image: Pixels, caption: str) -> Picture:
    def save(frames: list[Image.Image], file: io.BytesIO) -> None:
        frames[0].save(file, "JPEG", quality=85)

    return Picture(caption, "image/jpeg", _shrink_to_fit([image], save))


def animation(frames: Sequence[Pixels], frames_per_second: float, caption: str) -> Picture:
    def save(images: list[Image.Image], file: io.BytesIO) -> None:
        duration_ms = round(1000 / frames_per_second)
        images[0].save(
            file, "WEBP", save_all=True, append_images=images[1:], duration=duration_ms, quality=60, method=0
        )

    return Picture(caption, "image/webp", _shrink_to_fit(frames, save))


def _shrink_to_fit(frames: Sequence[Pixels], save: Callable[[list[Image.Image], io.BytesIO], None]) -> bytes:
    images = [Image.fromarray(frame) for frame in frames]
    while True:
        file = io.BytesIO()
        save(images, file)
        if file.tell() <= MAX_BYTES:
            return file.getvalue()
        scale = 0.9 * (MAX_BYTES / file.tell()) ** 0.5
        size = max(1, int(images[0].width * scale)), max(1, int(images[0].height * scale))
        images = [image.resize(size) for image in images]
