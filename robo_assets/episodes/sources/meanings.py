"""What a column's numbers mean: by the conventions that several formats share, by its names, or by its values."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from robo_assets.episodes.record import ActionKind, Feature, Meaning
from robo_assets.episodes.rotations import FORMS

XYZ = ("x", "y", "z")
EULER_POSE, ROTVEC_POSE = (*XYZ, *FORMS["euler_xyz"]), (*XYZ, *FORMS["rotvec"])
FINGERS = ("left_finger", "right_finger")
SCALED_DELTAS = Meaning((*ROTVEC_POSE, "gripper"), (*["delta"] * 6, "absolute"))  # type: ignore[arg-type]
"""robosuite's and LIBERO's. The turn is scaled to -1 to 1, so it cannot be composed as a rotation."""
SAMPLED_ROWS = 2000

_FEWEST_ROWS = 16
WIDEST = 4096
# Of a match's error to the spread of what is matched. Unrelated numbers give 1 or more.
_CLOSE = 0.5
_WORDS: dict[ActionKind, re.Pattern[str]] = {
    "delta": re.compile(r"(?<![a-z])deltas?(?![a-z])"),
    "velocity": re.compile(r"(?<![a-z])vel(ocity|ocities)?(?![a-z])"),
    # LeRobot's own robots, and DROID. Elsewhere a "position" may as well be a change of one.
    "absolute": re.compile(r"\.pos$|(?<![a-z])absolute|^action(_dict)?[./](cartesian|joint|gripper)_position$"),
}


def all_of(kind: ActionKind, names: Sequence[str]) -> Meaning:
    return Meaning(tuple(names), (kind,) * len(names))


def numbered(stem: str, count: int) -> tuple[str, ...]:
    return tuple(f"{stem}_{number}" for number in range(count))


def fitting(meanings: Mapping[str, Meaning], columns: Mapping[str, Feature]) -> dict[str, Meaning]:
    """Those whose column is there in the usual width. One that a fork has widened means something else."""
    return {
        name: meaning
        for name, meaning in meanings.items()
        if name in columns and {len(meaning.names), len(meaning.kinds)} <= {0, columns[name].width}
    }


def commands_among(columns: Mapping[str, Feature]) -> list[str]:
    """Not one that is declared so wide that listing its dimensions would fill the memory."""
    numeric = (name for name, feature in columns.items() if feature.dtype != "string" and feature.width <= WIDEST)
    return [name for name in numeric if name.startswith("action")]


def has_steps(kinds: Sequence[str]) -> bool:
    return any(kind.startswith(("delta", "velocity")) for kind in kinds)


def kinds_by_name(column: str, names: Sequence[str]) -> tuple[ActionKind, ...]:
    """A dimension's own name comes before its column's."""

    def kind_of(name: str) -> ActionKind | None:
        return next((kind for kind, word in _WORDS.items() if word.search(name.lower())), None)

    return tuple(kind_of(name) or kind_of(column) or "unknown" for name in names)


def kinds_by_values(state: np.ndarray, action: np.ndarray, names: Sequence[str], fps: float | None) -> list[ActionKind]:
    """From rows in turn: whether each dimension keeps close to the state's in its place, its steps or its speed."""
    kinds: list[ActionKind] = ["unknown"] * len(names)
    if len(state) < _FEWEST_ROWS or not (np.isfinite(state).all() and np.isfinite(action).all()):
        return kinds
    state, action = state.astype(np.float64), action.astype(np.float64)
    steps = np.diff(state, axis=0)
    models: dict[ActionKind, np.ndarray] = {"absolute": state[:-1], "delta": steps}
    if fps and fps >= 3:
        models["velocity"] = steps * fps
    for place, values in enumerate(action[:-1, : state.shape[1]].T):
        matches = [kind for kind, model in models.items() if _is_close(values, model[:, place])]
        if len(matches) == 1:
            kinds[place] = matches[0]
    # Beside joint targets, a gripper's command is one too, though often in another unit than its reading.
    arms = {kind for kind, name in zip(kinds, names, strict=True) if "grip" not in name.lower()}
    return ["absolute" if kind == "unknown" else kind for kind in kinds] if arms == {"absolute"} else kinds


def _is_close(values: np.ndarray, model: np.ndarray) -> bool:
    """By mean sizes, since the jump from one episode to the next must not count for much."""
    return bool(np.abs(model - values).mean() < _CLOSE * np.abs(model - np.median(model)).mean())
