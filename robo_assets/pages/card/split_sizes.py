"""Split sizes as a picture, for places that cannot show the card."""

import io
from collections.abc import Mapping

from robo_assets.engine.errors import counted
from robo_assets.engine.step import Picture

_COLOURS = {"train": "#3b6fd4", "val": "#e08a1e", "test": "#2f9e7a"}
_WIDTH, _ROW, _LABEL, _LONGEST_BAR = 480, 44, 64, 200


def split_colour(split: str) -> str:
    return _COLOURS.get(split, "#8a93a3")


def split_sizes_picture(sizes: Mapping[str, int]) -> Picture:
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("RGB", (_WIDTH, _ROW * max(1, len(sizes))), "white")
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(18)
    total, largest = sum(sizes.values()), max(sizes.values(), default=0)
    for row, (split, size) in enumerate(sizes.items()):
        middle, end = _ROW * row + _ROW // 2, _LABEL + _LONGEST_BAR * size // max(1, largest)
        draw.text((_LABEL - 12, middle), split, "black", font, "rm")
        draw.rectangle((_LABEL, middle - 13, end + 1, middle + 13), split_colour(split))
        draw.text((end + 12, middle), f"{size:,} ({size / total:.1%})" if size else "empty", "black", font, "lm")
    file = io.BytesIO()
    image.save(file, "PNG")
    return Picture(f"{counted(total, 'samples')} by split", "image/png", file.getvalue())
