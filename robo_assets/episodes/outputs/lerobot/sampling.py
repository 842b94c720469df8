"""What it costs a trainer to fetch random frames from copied video whose keyframes are far apart."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from robo_assets.engine.errors import first_few
from robo_assets.engine.state.receipts import Receipt

DECODES = "decodes_per_sample"
"""Among a clip's facts, if that is more than LeRobot's own video takes."""
# LeRobot's own video has a keyframe every 2 frames.
_USUAL_DECODES = 1.5
_DECODES_WORTH_A_WARNING = 6
# So many more frames take about as long as a whole sample of LeRobot's own. `BENCH=convert:sampling` measures it.
_DECODES_PER_SAMPLE_TIME = 16


def sampling_facts(is_keyframe: np.ndarray) -> dict[str, float]:
    """A random frame is reached by decoding from the keyframe before it."""
    groups = np.diff(np.flatnonzero(is_keyframe), append=len(is_keyframe))
    decodes = float((groups * (groups + 1) / 2).sum() / len(is_keyframe))
    return {DECODES: round(decodes, 1)} if decodes > _USUAL_DECODES else {}


class SamplingCost:
    """Of one split's cameras."""

    def __init__(self) -> None:
        self._frames, self._decodes = Counter[str](), Counter[str]()

    def add(self, camera: str, clips: Iterable[Receipt]) -> None:
        for clip in clips:
            self._frames[camera] += clip.facts["frames"]
            self._decodes[camera] += round(clip.facts["frames"] * clip.facts.get(DECODES, _USUAL_DECODES))

    def warning(self) -> str | None:
        means = {camera: self._decodes[camera] / frames for camera, frames in self._frames.items()}
        slow = [camera for camera, decodes in means.items() if decodes > _DECODES_WORTH_A_WARNING]
        if not slow:
            return None
        decodes = sum(means[camera] for camera in slow) / len(slow)
        slowdown = 1 + (decodes - _USUAL_DECODES) / _DECODES_PER_SAMPLE_TIME
        return (
            f"The video of {first_few(slow)} is a lossless copy with few keyframes. A random sample decodes "
            f"{decodes:.0f} frames, so it loads about {slowdown:.2g} times slower than from LeRobot's own video. "
            "Set copy_video = false to encode it for fast loading"
        )
