"""The forms in which a rotation is written as numbers, to and from SciPy's."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from scipy.spatial.transform import Rotation

FORMS = {
    "quat_xyzw": ("qx", "qy", "qz", "qw"),
    "quat_wxyz": ("qw", "qx", "qy", "qz"),
    "rotvec": ("rx", "ry", "rz"),
    "euler_xyz": ("roll", "pitch", "yaw"),
    "rot6d": ("r11", "r12", "r13", "r21", "r22", "r23"),
}
"""With the names of their numbers. Angles are radians, Euler's are about fixed axes, and rot6d is two rows."""


def from_numbers(values: np.ndarray, form: str) -> Rotation:
    """`ValueError` for numbers that are no rotation, such as a quaternion of zeros."""
    from scipy.spatial.transform import Rotation

    values = np.array(values, np.float64)
    if form == "rotvec":
        return Rotation.from_rotvec(values)
    if form == "euler_xyz":
        return Rotation.from_euler("xyz", values)
    if form == "rot6d":
        first = _unit(values[:, :3])
        third = _unit(np.cross(first, values[:, 3:]))
        return Rotation.from_matrix(np.stack([first, np.cross(third, first), third], axis=1))
    return Rotation.from_quat(_unit(values), scalar_first=form == "quat_wxyz")


def to_numbers(rotations: Rotation, form: str) -> np.ndarray:
    if form == "rotvec":
        return np.asarray(rotations.as_rotvec())
    if form == "euler_xyz":
        return np.asarray(rotations.as_euler("xyz"))
    if form == "rot6d":
        return np.asarray(rotations.as_matrix()[:, :2].reshape(-1, 6))
    return np.asarray(rotations.as_quat(scalar_first=form == "quat_wxyz"))


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not lengths.all():
        raise ValueError(f"row {np.flatnonzero(lengths == 0)[0]} is no rotation")
    return np.asarray(vectors / lengths)


def rotation_spans(kinds: Sequence[str]) -> Iterator[tuple[slice, str]]:
    """The dimensions that together are one change of orientation, with its form."""
    start = 0
    while start < len(kinds):
        form = kinds[start].removeprefix("delta_")
        width = len(FORMS.get(form, "1"))
        if form in FORMS:
            if list(kinds[start : start + width]) != [kinds[start]] * width:
                raise ValueError(f"{kinds[start]} takes {width} dimensions in a row")
            yield slice(start, start + width), form
        start += width
