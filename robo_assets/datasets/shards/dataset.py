"""The chain of steps that both kinds of image shard share."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from robo_assets.datasets.shards.index import IndexStep
from robo_assets.datasets.shards.packed import PackedStep
from robo_assets.datasets.shards.settings import ShardSettings
from robo_assets.datasets.shards.shard import Packing, Rules, Shard
from robo_assets.engine.dataset import Dataset
from robo_assets.engine.step import Item, Step

if TYPE_CHECKING:
    import pyarrow as pa

S = TypeVar("S", bound=ShardSettings)


class ShardDataset(Dataset[S, Shard]):
    source_name = "raw_shards"
    item_noun = "shards"
    size_setting: ClassVar[str]
    """The setting that `rules` and `pixel_packing` take their size from."""

    @abstractmethod
    def list_shards(self) -> Mapping[str, Sequence[Shard]]:
        """The shards of each partition. Raises `UsageError` if there are none."""

    @abstractmethod
    def rules(self) -> Rules: ...

    @abstractmethod
    def pixel_packing(self) -> Packing:
        """How images are resized for `pack = "pixels"`."""

    @cached_property
    def _shards(self) -> Mapping[str, Sequence[Shard]]:
        return self.list_shards()

    def partitions(self) -> Sequence[str]:
        return sorted(self._shards)

    def items(self, partition: str) -> Sequence[Item[Shard]]:
        return [Item(shard.id, shard) for shard in self._shards.get(partition, ())]

    def as_typed(self, step: str, recipe: Mapping[str, Any]) -> Mapping[str, Any]:
        if step == IndexStep.name:
            return {self.size_setting if key == "min_side" else key: value for key, value in recipe.items()}
        if recipe["size"] is None:
            return {"pack": "encoded", self.size_setting: getattr(self.settings, self.size_setting)}
        return {"pack": "pixels", self.size_setting: recipe["size"]}

    def warnings(self) -> Sequence[str]:
        self.splitter().reads()  # So that a file which it would refuse is refused before any work.
        return ()

    def unwanted(self, partition: str, item: str) -> str | None:
        return 'with pack = "none", readers need the raw shard' if self.settings.pack == "none" else None

    def reads_raw(self) -> bool:
        return self.settings.pack == "none"

    def raw_pointers(self, folder: Path) -> Mapping[str, bytes]:
        from robo_assets.datasets.shards.catalog import RAW_FILE, raw_pointer

        return {RAW_FILE: raw_pointer(self.settings.raw, folder)}

    def sample_versions(self, folder: Path, rows: "pa.RecordBatch", items: Mapping[str, str]) -> Iterable[str]:
        from robo_assets.datasets.shards.catalog import sample_versions

        return sample_versions(folder, rows)

    def steps(self) -> Sequence[Step[Shard]]:
        settings = self.settings
        index = IndexStep(settings.raw, self.rules(), settings.max_reject_share)
        if settings.pack == "none":
            return [index]
        packing = self.pixel_packing() if settings.pack == "pixels" else Packing()
        return [index, PackedStep(settings.raw, self.rules(), packing)]
