"""The `droid` kind: `episodes` from the LeRobot source to the Ctrl-World output, with DROID's defaults."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.datasets.droid import migration
from robo_assets.datasets.droid.output import DroidOutput
from robo_assets.datasets.droid.settings import DROID_CAMERAS, DROID_STATE, DroidSettings
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Entry, Recipe
from robo_assets.engine.step import Item, Part, Upstream
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.measures.step import Measures
from robo_assets.episodes.outputs.ctrl_world.annotation import DROID_WIDTHS
from robo_assets.episodes.rows import CAMERAS_HASHED, Rows
from robo_assets.episodes.sources.lerobot.metadata import read_info
from robo_assets.episodes.transforms.step import Transforms

if TYPE_CHECKING:
    import pyarrow as pa


class DroidDataset(EpisodesDataset):
    kind = "droid"
    settings_model = DroidSettings
    settings: DroidSettings
    source_description = "The episodes that a LeRobot dataset's meta/ lists, in chunks of 1,000."
    aiding_steps = frozenset({Rows.name, Transforms.name, Measures.name})

    @cached_property
    def _output(self) -> DroidOutput:
        return DroidOutput(self.name, self.settings, self.cache, self._datasets)

    def partitions(self) -> Sequence[str]:
        read_info(self.settings.raw)  # It is one dataset, never a folder of several.
        return super().partitions()

    def _measures(self) -> list[Measures]:
        if self.settings.measures:
            return super()._measures()
        numbers_only = self.settings.model_copy(update={"measure_pictures": False})
        return [Measures(numbers_only)] if self.settings.trim_idle else []

    def warnings(self) -> Sequence[str]:
        """Leaving out all but DROID's columns is this kind's job."""
        found = super().warnings()
        return [text for text in found if "Not carried" not in text or any(name in text for name in DROID_WIDTHS)]

    def migration(self, ledgers: Mapping[str, Ledger]) -> Mapping[str, Sequence[Entry | Recipe]]:
        return migration.records(ledgers, self.settings)

    def migrated_values(
        self, step: str, item: Item[ListedEpisode], part: Part, upstream: Upstream
    ) -> Mapping[str, Any] | None:
        return migration.values(step, part, upstream, self.settings.other_robots_actions(item.source.member.schema))

    def as_typed(self, step: str, recipe: Mapping[str, Any]) -> Mapping[str, Any]:
        return {CAMERAS_HASHED: True, **recipe}

    def sample_versions(self, folder: Path, rows: "pa.RecordBatch", items: Mapping[str, str]) -> Iterable[str]:
        return (items[name.partition("/")[0]] for name in rows["id"].to_pylist())

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        if not (folder / "meta" / "info.json").is_file():
            return None
        info = read_info(folder)
        wanted = {*DROID_CAMERAS, *(DROID_STATE if info.columns else ())}
        return {} if wanted <= info.features.keys() else None

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any]:
        from robo_assets.datasets.droid.sample import write_sample  # It loads pyarrow and PyAV.

        return write_sample(folder)
