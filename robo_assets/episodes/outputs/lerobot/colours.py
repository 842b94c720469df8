"""A camera's statistics, from a histogram of sampled frames that is among each clip's facts in the ledger.

It lets the dataset be put together without decoding anything, and costs no second file.
"""

import os
import zlib
from base64 import b64decode, b64encode
from pathlib import Path

import numpy as np

from robo_assets.engine.state.packs import unpacked
from robo_assets.engine.step import Built
from robo_assets.episodes.outputs.statistics import QUANTILES, Arrays

_FRAMES, _SIDE = 8, 128
# For each channel, a count per level and then the number of frames.
_SHAPE, _BYTES = (3, 257), 3 * 257 * 4
_LEVELS = np.arange(256) / 255


def count_colours(clip: Path) -> str:
    """As the ledger keeps it."""
    from av.video.reformatter import VideoReformatter

    from robo_assets.media.video.copying import sample_keyframes

    counts, converter = np.zeros(_SHAPE, "<u4"), VideoReformatter()
    for frame in sample_keyframes(clip, _FRAMES):
        small = converter.reformat(frame, _SIDE, _SIDE, "rgb24", interpolation="POINT", threads=1).to_ndarray()
        for channel in range(3):
            counts[channel, :-1] += np.bincount(small[..., channel].ravel(), minlength=256).astype("<u4")
        counts[:, -1] += 1
    return b64encode(zlib.compress(counts.tobytes())).decode()


def decode_colours(text: str) -> np.ndarray:
    return np.frombuffer(zlib.decompress(b64decode(text)), "<u4").reshape(_SHAPE).astype(np.int64)


def read_colours(clips: Built, camera: str) -> np.ndarray:
    if "colours" in clips.facts(camera):
        data = zlib.decompress(b64decode(clips.facts(camera)["colours"]))
    else:  # Release 0.2.0 put it in the clip's last box.
        with unpacked(clips) as files, open(files.output(camera), "rb") as file:
            file.seek(-_BYTES, os.SEEK_END)
            data = file.read()
    return np.frombuffer(data, "<u4").reshape(_SHAPE).astype(np.int64)


def colour_statistics(colours: np.ndarray) -> Arrays:
    """From [..., 3, 257] to [..., 3, 1, 1] in 0 to 1, and a count of frames."""
    counts = colours[..., :-1]
    shares = counts / counts.sum(axis=-1, keepdims=True)
    mean, up_to = (shares * _LEVELS).sum(axis=-1), shares.cumsum(axis=-1)
    found = {
        "min": _LEVELS[(counts > 0).argmax(axis=-1)],
        "max": _LEVELS[::-1][(counts[..., ::-1] > 0).argmax(axis=-1)],
        "mean": mean,
        "std": np.sqrt((shares * (_LEVELS - mean[..., None]) ** 2).sum(axis=-1)),
        **{label: _LEVELS[(up_to >= share).argmax(axis=-1)] for label, share in QUANTILES.items()},
    }
    return {label: values[..., None, None] for label, values in found.items()} | {"count": colours[..., :1, -1]}
