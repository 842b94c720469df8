"""The `splits` asset of both kinds. It goes shard by shard, so its memory does not grow with the number of images."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from robo_assets.datasets.shards.index import IndexStep
from robo_assets.datasets.shards.packed import PackedStep
from robo_assets.datasets.shards.settings import ShardSettings
from robo_assets.datasets.shards.shard import Packing
from robo_assets.engine.errors import BadInput, UsageError, counted
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Upstream

if TYPE_CHECKING:
    import pyarrow as pa

    from robo_assets.datasets.shards.catalog import IndexedShard
    from robo_assets.datasets.shards.listed_rows import ListedRows

S = TypeVar("S", bound=ShardSettings)

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("shard", "string", "The shard's name. Its index is `index/<shard>.parquet`."),
    Column("row", "int32", "The sample's position in that index."),
    Column("width", "int32", "In pixels, before any resizing."),
    Column("height", "int32", "In pixels, before any resizing."),
)


class ShardSplitter(Splitter, Generic[S]):
    version = 1

    def __init__(self, settings: S) -> None:
        self.settings = settings

    @abstractmethod
    def grouped_rows(self, shard: IndexedShard) -> pa.Table:
        """A shard's `kept_rows`, with `id` and `group`."""

    @abstractmethod
    def listed_rows(self, shards: Sequence[IndexedShard]) -> ListedRows | None:
        """The splits to import, if any."""

    def usable_rows(self, run: SplitRun, shards: Sequence[IndexedShard]) -> Iterable[pa.Table]:
        """For each shard in turn, the `grouped_rows` that go into the manifest."""
        return map(self.grouped_rows, shards)

    def follows_seed(self) -> bool:
        return not self.reads()

    def wanted(self) -> Sequence[str]:
        # Imported lists decide for themselves which splits there are.
        return ["train"] if self.reads() else self.settings.wanted_splits()

    def columns(self) -> Sequence[Column]:
        return _COLUMNS

    def assign(self, run: SplitRun) -> Iterator[tuple[IndexedShard, pa.Table]]:
        """Writes the manifest and the catalog, and yields each shard with its rows of the manifest."""
        import pyarrow as pa

        from robo_assets.datasets.shards.catalog import CatalogWriter, records_of

        shards = [_indexed(item) for partition in run.partitions for item in run.built(partition)]
        # With the colon, this is the order of the samples' ids.
        shards.sort(key=lambda shard: shard.id + ":")
        splits_of = self._rule(run, shards)
        with CatalogWriter(run.output) as catalog:
            for shard, rows in zip(shards, self.usable_rows(run, shards), strict=True):
                splits = splits_of(shard, rows)
                catalog.add(shard, records_of(rows), splits)
                added = {"split": pa.array(splits, pa.string()), "shard": pa.repeat(shard.id, len(rows))}
                table = pa.table({c.name: added[c.name] if c.name in added else rows[c.name] for c in _COLUMNS})
                run.add(table)
                yield shard, table
            catalog.finish(self.settings.kind, self.settings.raw, self.settings.out)

    def _rule(self, run: SplitRun, shards: Sequence[IndexedShard]) -> Callable[[IndexedShard, pa.Table], list[str]]:
        """A listed row keeps its split. Any other joins the listed rows of its group, or else follows the seed."""
        split_of = self.settings.split_of
        try:
            listed = self.listed_rows(shards)
        except (BadInput, FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise UsageError(f"import_splits: {error}") from None
        if listed is None:
            return lambda _, rows: list(map(split_of, rows["group"].to_pylist()))
        group_splits = self._group_splits(run, shards, listed)

        def splits_of(shard: IndexedShard, rows: pa.Table) -> list[str]:
            pairs = zip(listed.of(shard, rows["row"].to_numpy()).tolist(), rows["group"].to_pylist(), strict=True)
            return [SPLITS[own] if own >= 0 else group_splits.get(group) or split_of(group) for own, group in pairs]

        return splits_of

    def _group_splits(self, run: SplitRun, shards: Sequence[IndexedShard], listed: ListedRows) -> dict[str, str]:
        """The first of train, val and test in which each listed group occurs. Reports the groups in several."""
        group_splits: dict[str, int] = {}
        leaking: set[str] = set()
        samples = dict.fromkeys(SPLITS, 0)
        for shard in filter(listed.__contains__, shards):
            rows = self.grouped_rows(shard)
            splits = listed.of(shard, rows["row"].to_numpy()).tolist()
            for split, group in zip(splits, rows["group"].to_pylist(), strict=True):
                if split >= 0:
                    samples[SPLITS[split]] += 1
                    if group_splits.setdefault(group, split) != split:
                        leaking.add(group)
                        group_splits[group] = min(group_splits[group], split)
        sizes = ", ".join(f"{count:,} {split}" for split, count in samples.items())
        run.note(
            f"Imported splits, by {listed.source}: {sizes}; any other sample follows its group, or else the seed. "
            f"The lists leak {len(leaking):,} of their {counted(len(group_splits), 'groups')} into more than one split."
        )
        complaint = listed.complaint()
        if complaint:
            run.note(f"{complaint}.")
        return {group: SPLITS[split] for group, split in group_splits.items()}


def _indexed(item: Upstream) -> IndexedShard:
    from robo_assets.datasets.shards.catalog import File, IndexedShard

    index, packed = item[IndexStep.name], item.get(PackedStep.name)
    outputs = {name: built.receipts[WHOLE].outputs[0] for name, built in item.items()}
    files = {name: File(output.path, output.size) for name, output in outputs.items()}
    facts = index.facts()
    return IndexedShard(
        index.id,
        facts["format"],
        facts["path"],
        facts["rows"],
        facts["images_hash"],
        files[IndexStep.name],
        files.get(PackedStep.name),
        Packing(**packed.facts()["packing"]) if packed else Packing(),
    )
