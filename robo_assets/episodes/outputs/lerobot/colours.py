"""A camera's statistics, from a histogram of sampled frames that is among each clip's facts in the ledger.

It lets the dataset be put together without decoding anything, and costs no second file.
"""

import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from robo_assets.engine.errors import BadInput
from robo_assets.engine.state.packs import unpacked
from robo_assets.engine.step import Built
from robo_assets.episodes.outputs.statistics import QUANTILES, Arrays

ROUGH = "statistics_sample"
"""Among the facts of a clip that was copied on trust, where decoding for its statistics would be most of the work."""
_FRAMES, _SIDE = 8, 128
_LIKE_LEVELS = 4
# For each channel, a count per level and then the number of frames.
_SHAPE, _BYTES = (3, 257), 3 * 257 * 4
_LEVELS = np.arange(256) / 255


def count_colours(clip: Path) -> str:
    """Of eight keyframes, as the ledger keeps it. Where three of them have like colours, they stand for the others."""
    return _encode(_histograms(clip, [(number + 0.5) / _FRAMES for number in range(_FRAMES)]))


def count_colours_roughly(clip: Path, digest: str) -> str:
    """Of one keyframe, which weighs as much as eight. The digest picks it, so that no moment is favoured."""
    return _encode(_histograms(clip, [int(digest[:4], 16) / 16**4]) * _FRAMES)


def _histograms(clip: Path, places: Sequence[float]) -> list[np.ndarray]:
    from av.video.reformatter import VideoReformatter  # PyAV is slow to import.

    from robo_assets.media.video.container import decode_packets, open_video
    from robo_assets.media.video.keyframes import keyframe_packets

    converter = VideoReformatter()
    with open_video(clip) as stream:
        keyframes = keyframe_packets(stream, places)
        if not keyframes:
            raise BadInput(f"{clip} is corrupt: its index leads to no frame")

        @cache
        def histogram(number: int) -> np.ndarray:
            frames = list(decode_packets(stream, [keyframes[number]]))
            stream.codec_context.flush_buffers()
            if not frames:
                raise BadInput(f"{clip} is corrupt: a keyframe gives no picture")
            small = converter.reformat(frames[0], _SIDE, _SIDE, "rgb24", interpolation="POINT", threads=1)
            return np.reshape(Image.fromarray(small.to_ndarray()).histogram(), (3, 256))

        thirds = [third for third in np.array_split(range(len(keyframes)), 3) if len(third)]
        histograms = [histogram(third[len(third) // 2]) for third in thirds for _ in third]
        if _levels_apart(histograms) > _LIKE_LEVELS:
            histograms = [histogram(number) for number in np.arange(len(keyframes))]
    return histograms


def _encode(histograms: list[np.ndarray]) -> str:
    counts = np.column_stack([np.sum(histograms, axis=0), [len(histograms)] * 3]).astype("<u4")
    return b64encode(zlib.compress(counts.tobytes())).decode()


def _levels_apart(histograms: list[np.ndarray]) -> float:
    """By how many levels a frame's pixels must change, on average, to give the histogram of all frames. The worst."""
    shares = np.cumsum(histograms, axis=-1) / _SIDE**2
    return float(np.abs(shares - shares.mean(axis=0)).sum(axis=-1).max())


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
