"""The `videos` step, which as this kind's first also checks an episode's entry and rows."""

from collections.abc import Mapping
from typing import Any

from robo_assets.datasets.droid.cameras import RawCameras
from robo_assets.datasets.droid.episode import DroidEpisode, row_values
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.errors import BadInput, Filtered
from robo_assets.engine.step import Built, Item, Job, Part, Upstream
from robo_assets.episodes.outputs.ctrl_world.videos import CtrlWorldVideos
from robo_assets.episodes.rows import EXCLUDED

ROWS = "rows"
"""The part that checks the table. It comes first, so that no time is spent on the media of a bad episode."""


class DroidVideos(RawCameras, CtrlWorldVideos):
    def __init__(self, settings: DroidSettings) -> None:
        super().__init__(settings.as_episodes, list)
        self.decode_all, self.has_edits = settings.decode_all_frames, settings.has_edits
        self._own, self._excluded = settings, frozenset(settings.exclude)

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        own = self._own
        cameras = {part: {**recipe, "decode_all_frames": self.decode_all} for part, recipe in super().recipes().items()}
        return {ROWS: {"state_columns": list(own.state_columns), "group_by": own.group_by}, **cameras}

    def describe(self, item: Item[Any], upstream: Upstream) -> Mapping[str, Part]:
        place = item.source.place
        if item.id in self._excluded:
            raise Filtered(EXCLUDED)
        if place.fault:
            raise BadInput(place.fault)
        values = row_values(item.source)
        values["state_width"] = item.source.state_width
        if item.source.doubts:
            values["doubts"] = item.source.doubts
        tables = (place.table, place.task_table) if place.task_table else (place.table,)
        return {ROWS: Part(tables, values), **super().describe(item, upstream)}

    def build(self, job: Job[Any]) -> None:
        from robo_assets.datasets.droid.trajectory import read_trajectory

        if ROWS in job.parts:
            job.record(ROWS, **read_trajectory(job.item.source, self._own)[1])
        super().build(job)

    def caption(self, item: Item[Any], built: Built) -> str:
        return instruction_of(item.source, built.facts(ROWS), {}) or "no instruction"


def instruction_of(episode: DroidEpisode, row_facts: Mapping[str, Any], task_table: Mapping[int, str]) -> str:
    """As in LeRobot, the rows' `task_index` counts over the episode's entry."""
    texts = [task_table.get(index) for index in row_facts.get("task_indices", ())]
    of_rows = [] if None in texts else texts
    for text in (*of_rows, row_facts.get("task", episode.place.task)):
        if text and text.strip():
            return str(text)
    return str(row_facts["instruction"])
