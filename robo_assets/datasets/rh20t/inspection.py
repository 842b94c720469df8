"""Looking at published episodes: the asset check and the preview."""

import numpy as np
import simplejpeg

from robo_assets.datasets.rh20t.loader_rules import read_steps
from robo_assets.datasets.rh20t.parts import RECORD
from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.step import Built, Picture
from robo_assets.media.images.pictures import Pixels, still, tile

_PREVIEW_FRAMES = 6


def check_loadable(built: Built) -> None:
    path, steps = built.output(RECORD), 0
    try:
        for step in read_steps(path):
            if not all(np.isfinite(value).all() for value in step.values() if isinstance(value, np.ndarray)):
                raise CheckFailed(f"{path}, record {steps}: its state is not finite")
            if steps == 0 or step["terminate_episode"]:
                _pixels(step["image"], f"{path}, record {steps}")
            steps += 1
    except BadInput as error:
        raise CheckFailed(str(error)) from None
    aligned = built.counts(RECORD)["frames"]
    if steps != aligned:
        raise CheckFailed(f"{path} has {steps} steps; wanted the {aligned} frames that were joined to a state")


def draw_episode(built: Built) -> Picture:
    path, steps = built.output(RECORD), built.counts(RECORD)["frames"]
    chosen = set(np.linspace(0, steps - 1, _PREVIEW_FRAMES).round().astype(int).tolist())
    shown = [step for number, step in enumerate(read_steps(path)) if number in chosen]
    sheet = tile([_pixels(step["image"], str(path)) for step in shown], columns=2, height=133)
    instruction = built.receipts[RECORD].values["instruction"]
    return still(sheet, f"{instruction} ({len(shown)} of {steps} steps)")


def _pixels(jpeg: object, where: str) -> Pixels:
    try:
        pixels: Pixels = simplejpeg.decode_jpeg(jpeg)
    except ValueError as error:
        raise CheckFailed(f"{where}: its image cannot be decoded: {error}") from None
    return pixels
