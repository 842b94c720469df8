"""An episode's rows as checked arrays: the one place that knows DROID's column names."""

from dataclasses import dataclass

import numpy as np

from robo_assets.datasets.droid.columns import first_value, integers, numbers
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.source import Episode
from robo_assets.datasets.droid.tables import read_rows
from robo_assets.engine.errors import BadInput

DROID_WIDTHS = {
    "observation.state.cartesian_position": 6,
    "observation.state.joint_position": 7,
    "observation.state.gripper_position": 1,
    "action.cartesian_position": 6,
    "action.joint_position": 7,
    "action.gripper_position": 1,
    "action.joint_velocity": 7,
}
_JOINTS = ("observation.state.joint_position", "observation.state.gripper_position")
_SUCCESS = "is_episode_successful"
_TASK = "task_index"
_INSTRUCTIONS = ("language_instruction", "language_instruction_2", "language_instruction_3")


@dataclass(frozen=True)
class Trajectory:
    """Arrays are float64 [rows, width], at the source's rate."""

    columns: dict[str, np.ndarray]
    states: np.ndarray
    joints: np.ndarray | None
    success: bool
    instruction: str
    """The first of the table's instructions that has text. The one in `meta/` comes before it."""
    group: str
    task_indices: list[int]
    """In order of time, where the episode has a task table to look them up in."""


def read_trajectory(episode: Episode, settings: DroidSettings) -> Trajectory:
    """`BadInput` for rows that no trainer should see."""
    path = settings.raw / episode.table
    group_by = None if settings.group_by == "episode_index" else settings.group_by  # The id in meta/ is the true one.
    is_droid = settings.is_droid
    numeric = list(dict.fromkeys((*DROID_WIDTHS, *settings.state_columns, *(() if is_droid else episode.actions))))
    table = read_rows(path, episode, [*numeric, _SUCCESS, *_INSTRUCTIONS, _TASK, *filter(None, [group_by])])
    present = table.column_names
    for name in [*numeric, _SUCCESS] if is_droid else settings.state_columns:
        if name not in present:
            advice = "; for a dataset other than DROID, set `state_columns`" if is_droid else ""
            raise BadInput(f"{path} has no column {name!r}{advice}")
    if group_by and group_by not in present:
        raise BadInput(f"{path} has no column {group_by!r}, which `group_by` names")
    widths = DROID_WIDTHS if is_droid else {}
    columns = {name: numbers(table, name, path, widths.get(name)) for name in numeric if name in present}
    states = np.hstack([columns[name] for name in settings.state_columns])
    if not is_droid and episode.state_width not in (None, states.shape[1]):
        raise BadInput(f"{path} has states of {states.shape[1]} numbers; wanted {episode.state_width}, as in info.json")
    texts = (first_value(table, name) for name in _INSTRUCTIONS if name in present)
    tasks = integers(table, _TASK, path).tolist() if episode.task_table and _TASK in present else []
    return Trajectory(
        columns,
        states,
        joints=np.hstack([columns[name] for name in _JOINTS]) if all(name in columns for name in _JOINTS) else None,
        success=_SUCCESS not in present or bool(numbers(table, _SUCCESS, path, 1)[0, 0]),
        instruction=next((text for text in texts if isinstance(text, str) and text.strip()), ""),
        group=str(first_value(table, group_by) if group_by else episode.listed.id),
        task_indices=list(dict.fromkeys(tasks)),
    )
