"""An episode's rows as checked arrays."""

from typing import Any

import numpy as np

from robo_assets.datasets.droid.episode import DroidEpisode
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.errors import BadInput
from robo_assets.episodes.outputs.ctrl_world.annotation import DROID_WIDTHS, AnnotatedRows
from robo_assets.episodes.sources.lerobot.columns import first_value, integers, numbers
from robo_assets.episodes.sources.lerobot.episode import episode_metadata
from robo_assets.episodes.sources.lerobot.features import SUCCESS, SUCCESS_IN_SIMULATION
from robo_assets.episodes.sources.lerobot.tables import read_rows
from robo_assets.episodes.sources.lerobot.tasks import INSTRUCTIONS, TASK, spare_instruction, task_texts
from robo_assets.episodes.sources.lerobot.timing import numbers_or_none


def read_trajectory(episode: DroidEpisode, settings: DroidSettings) -> tuple[AnnotatedRows, dict[str, Any]]:
    """With the facts that filters and splits go by. `BadInput` for rows that no trainer should see."""
    place, is_droid = episode.place, settings.is_droid
    path = settings.raw / place.table
    group_by = None if settings.group_by == "episode_index" else settings.group_by  # The id in meta/ is the true one.
    numeric = list(dict.fromkeys((*DROID_WIDTHS, *settings.state_columns, *episode.actions)))
    labels = [SUCCESS, SUCCESS_IN_SIMULATION, *INSTRUCTIONS, TASK, *filter(None, [group_by])]
    table = read_rows(settings.raw, place, [*numeric, *labels])
    present = table.column_names
    for name in [*numeric, SUCCESS] if is_droid else settings.state_columns:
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
    success = bool(episode_metadata(settings.raw, place, table).get("success", True))
    facts: dict[str, Any] = {}
    indices = numbers_or_none(table, TASK, path)
    if indices is not None:
        facts["task_indices"] = list(dict.fromkeys(map(int, indices)))
    if place.task_table and TASK in present:
        tasks = task_texts(settings.raw / place.task_table, integers(table, TASK, path).tolist())
        facts["task"] = next(filter(str.strip, tasks), "")
    group = str(first_value(table, group_by) if group_by else place.number)
    facts |= {"rows": len(states), "success": success, "instruction": spare_instruction(table), "group": group}
    return AnnotatedRows(columns, states, success), facts
