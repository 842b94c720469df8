"""The `navsim` kind: `raw_logs` -> `cache` -> `splits`, with a partition per log and an item per token."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from robo_assets.datasets.navsim.cache import CacheStep
from robo_assets.datasets.navsim.logs import find_logs
from robo_assets.datasets.navsim.settings import LOGS_FOLDER, NavsimSettings
from robo_assets.datasets.navsim.source import LogSource, Token
from robo_assets.datasets.navsim.splits import LogSplitter
from robo_assets.engine.dataset import Dataset
from robo_assets.engine.files import list_folder
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import Item, Step

_LATENT_WARNING = (
    "transfuser.latent leaves `lidar_feature` out of the cache, as NAVSIM 2 does. NAVSIM 1.1 reads it even for a "
    "latent agent; to train with that release, build with latent = false"
)


class NavsimDataset(Dataset[NavsimSettings, Token]):
    kind = "navsim"
    settings_model = NavsimSettings
    source_name = "raw_logs"
    source_description = "OpenScene's driving logs, and the tokens in them that the scene filter selects."
    item_noun = "tokens"

    def __init__(self, name: str, settings: NavsimSettings) -> None:
        super().__init__(name, settings)
        self._step = CacheStep(settings)
        self._source = LogSource(self, self._step.needs)

    def partitions(self) -> Sequence[str]:
        return self._source.logs()

    def items(self, partition: str) -> Sequence[Item[Token]]:
        return self._source.tokens(partition)

    def origin(self) -> Path:
        return self.settings.logs_folder

    def as_typed(self, step: str, recipe: Mapping[str, Any]) -> Mapping[str, Any]:
        if "class" in recipe:  # A user's own builder.
            table = {f"builders.{key}": recipe[key] for key in ("args", "sensors", "version")}
            return {"builders.name": recipe["class"], "the builder's code": hash_value(recipe["source"]), **table}
        return {key if key == "num_poses" else f"transfuser.{key}": value for key, value in recipe.items()}

    def lists_all(self, partition: str) -> bool:
        return partition in self._source.on_disk

    def unwanted(self, partition: str, item: str) -> str | None:
        return self._source.unwanted(partition, item)

    def listing_chores(self, partitions: Sequence[str]) -> Sequence[Callable[[], object]]:
        return self._source.chores(set(partitions))

    def warnings(self) -> Sequence[str]:
        self.splitter().reads()  # So that a file which it would refuse is refused before any work.
        is_latent = self.settings.transfuser.latent and "transfuser_feature" in self.settings.builders
        return [*self._source.warnings(), *([_LATENT_WARNING] if is_latent else [])]

    def steps(self) -> Sequence[Step[Token]]:
        return [self._step]

    def splitter(self) -> Splitter:
        return LogSplitter(self.settings)

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        splits = [entry.name for entry in list_folder(folder / LOGS_FOLDER) if find_logs(Path(entry.path))]
        if not splits:
            return None
        return {} if "trainval" in splits else {"data_split": splits[0]}

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any] | None:
        from robo_assets.datasets.navsim.sample.tree import write_tree

        logs = write_tree(folder)
        return {"frame_interval": 1, "val_share": 0.0, "val_groups": logs[-1:]}
