"""From a frame to a tensor: resizing and colour jitter, with Pillow alone."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import torch
from PIL import Image, ImageEnhance

from robo_assets.media.images.decoding import squash
from robo_assets.media.images.pictures import Pixels

Jitter = Callable[[Image.Image], Image.Image]


@dataclass
class ColorJitterConfig:
    """Factors are drawn from 1 - x to 1 + x, and the turn of the hue from -x to x of a circle. 0 switches one off."""

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.1

    def is_noop(self) -> bool:
        return not any(asdict(self).values())

    def build(self) -> Jitter | None:
        for name, amount in asdict(self).items():
            if not amount >= 0 or (name == "hue" and amount > 0.5):
                raise ValueError(f"{name} is {amount}; wanted {'0 to 0.5' if name == 'hue' else '0 or more'}")
        return None if self.is_noop() else _ColorJitter(self.brightness, self.contrast, self.saturation, self.hue)


JitterChoice = ColorJitterConfig | Mapping[str, float] | Jitter | None


class _ColorJitter:
    """The four changes in a random order. It draws from torch's generator, which differs between workers."""

    def __init__(self, *amounts: float) -> None:
        self.amounts = amounts

    def __call__(self, image: Image.Image) -> Image.Image:
        enhancers = (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color)
        for which, draw in zip(torch.randperm(4).tolist(), torch.rand(4).tolist(), strict=True):
            amount = self.amounts[which]
            if not amount:
                continue
            if which < len(enhancers):
                lowest = max(0.0, 1 - amount)
                image = enhancers[which](image).enhance(lowest + draw * (1 + amount - lowest))
            else:
                image = _turn_hue(image, (2 * draw - 1) * amount)
        return image


def _turn_hue(image: Image.Image, turn: float) -> Image.Image:
    levels = np.arange(256)
    table = np.concatenate([(levels + round(turn * 255)) % 256, levels, levels])
    return image.convert("HSV").point(table.tolist()).convert("RGB")


@dataclass(frozen=True)
class ImageTransform:
    """An object rather than a closure, so that it can be sent to spawned workers."""

    size: int
    jitter: Jitter | None

    def __call__(self, image: Image.Image) -> torch.Tensor:
        return self.from_pixels(np.asarray(image.convert("RGB")))

    def from_pixels(self, pixels: Pixels) -> torch.Tensor:
        pixels = squash(pixels, self.size)
        if self.jitter:
            pixels = np.asarray(self.jitter(Image.fromarray(pixels)))
        planes = pixels.transpose(2, 0, 1).astype(np.float32, order="C")
        planes /= 255
        return torch.from_numpy(planes)


def default_image_transform(
    image_size: int = 128, color_jitter: JitterChoice = None
) -> Callable[[Image.Image], torch.Tensor]:
    """A bilinear resize to a square, then any jitter, then float32 3 x H x W in 0 to 1.

    `color_jitter` is a `ColorJitterConfig`, a mapping of its fields, or any callable from image to image.
    """
    if isinstance(color_jitter, Mapping):
        color_jitter = ColorJitterConfig(**color_jitter)
    if isinstance(color_jitter, ColorJitterConfig):
        color_jitter = color_jitter.build()
    if not (color_jitter is None or callable(color_jitter)):
        raise TypeError(f"color_jitter is {color_jitter!r}; wanted a ColorJitterConfig, a mapping, a callable or None")
    return ImageTransform(image_size, color_jitter)
