"""Red and blue in the Open X datasets that were published as BGR, of which corrected copies go by the same names."""

from collections.abc import Iterable

import numpy as np

from robo_assets.media.images.pictures import Pixels

# By the start of a dataset's name, and a camera.
_PUBLISHED_AS_BGR = ("stanford_hydra", "utaustin_mutex", "berkeley_fanuc", "fmb", "berkeley_autolab_ur5/hand_image")
_LEAST_SHARE = 0.02
_RATIO_TO_KEEP, _RATIO_TO_SWAP = 2, 4
_LEAST_STEP = 10


def is_in_doubt(dataset: str, camera: str) -> bool:
    return f"{dataset}/{camera}".startswith(_PUBLISHED_AS_BGR)


def judge_colours(frames: Iterable[Pixels]) -> tuple[bool | None, str]:
    """Whether they are BGR, or None if they do not show that. Then the evidence.

    Wood, skin, cardboard and lamplight lie between red and yellow. As BGR they are azure, which is rarer indoors.
    """
    shares = [(_orange_share(frame), _orange_share(frame[..., ::-1])) for frame in frames]
    orange, azure = np.mean(shares or [(0, 0)], axis=0)
    evidence = (
        "a dataset of this name was published as BGR, and copies of it were corrected. As stored, its first episodes' "
        f"pixels are {azure:.0%} azure and {orange:.0%} brown or orange"
    )
    if azure < _LEAST_SHARE or orange > _RATIO_TO_KEEP * azure:
        return False, evidence
    return (True if azure > _RATIO_TO_SWAP * orange else None), evidence


def _orange_share(frame: Pixels) -> float:
    red, green, blue = np.moveaxis(frame.astype(np.int16), 2, 0)
    return float(((red >= green + _LEAST_STEP) & (green >= blue + _LEAST_STEP)).mean())
