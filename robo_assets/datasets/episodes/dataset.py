"""The `episodes` kind: it chooses a source and an output, and has no logic of its own."""

import shlex
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import suppress
from functools import cached_property
from itertools import chain
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import msgspec

from robo_assets.datasets.episodes.redundant import redundant_items
from robo_assets.engine.dataset import Dataset, Edit
from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_bytes, hash_value
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import WHOLE, Built, Item, Step, Upstream
from robo_assets.episodes.edits import require_framing
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.measures.step import Measures, measure_frames_at_hand
from robo_assets.episodes.output_table import OUTPUTS
from robo_assets.episodes.outputs.depth import Depth
from robo_assets.episodes.outputs.lerobot.pooled import pooled_statistics
from robo_assets.episodes.outputs.openpi import require_fit
from robo_assets.episodes.outputs.output import EpisodeOutput
from robo_assets.episodes.rows import EXCLUDED, Rows, has_file, read_rows, require_group
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.sources.collection import Collection
from robo_assets.episodes.sources.search import Search
from robo_assets.episodes.transforms.pieces import ForEachPiece, pieces
from robo_assets.episodes.transforms.step import Transforms

if TYPE_CHECKING:
    import pyarrow as pa

_LINGBOT = "robo_assets.episodes.outputs.lingbot.output:LingBot"


class EpisodesDataset(Dataset[EpisodeSettings, ListedEpisode]):
    kind = "episodes"
    settings_model = EpisodeSettings
    source_name = "raw_episodes"
    source_description = "The episodes of every dataset in the raw folder, in chunks."
    item_noun = "episodes"
    format_setting = "output"
    numbering = frozenset({"index", "episode_index", "frame_index", "task_index", "subtask_index", "timestamp"})

    @cached_property
    def collection(self) -> Collection:
        return Collection(self.settings, self.cache)

    @cached_property
    def _output(self) -> EpisodeOutput:
        has_wan_latents = self.settings.output == "lerobot_v21" and self.settings.vae
        name = _LINGBOT if has_wan_latents else OUTPUTS[self.settings.output]
        output: EpisodeOutput = resolve_name(name)(self.name, self.settings, self.cache, self._datasets)
        return output

    def _datasets(self) -> Sequence[Iterable[Item[ListedEpisode]]]:
        """The episodes of each dataset in `raw`, listed only as they are asked for."""
        partitions: dict[str, list[str]] = {}
        for partition, (key, _) in self.collection.partitions.items():
            partitions.setdefault(key, []).append(partition)
        return [chain.from_iterable(map(self.items, own)) for own in partitions.values()]

    @cached_property
    def _filters(self) -> Filters:
        return Filters(self.settings)

    def partitions(self) -> Sequence[str]:
        needs = self.collection.needs()
        if needs:
            asks = "; ".join(f"{reason}, so set `{setting}`" for setting, reason in needs.items())
            example = shlex.join(["robo-assets", "inspect", url_of(self.settings.raw) or str(self.settings.raw)])
            how = f"Add --set {next(iter(needs))}=VALUE, or a line in the settings file. For suggestions, run {example}"
            raise UsageError(f"{self.settings.raw}: {asks}.\n{how}")
        require_framing(self.collection.outcome, self.settings)
        if self.collection.is_foreseeable:
            self._output.review(self.collection.outcome)
            Measures(self.settings).require_fit(self.collection.outcome)
            if self.settings.openpi:
                require_fit(self.settings.openpi, self.collection.outcome)
        if self.settings.group_by:
            items = (item for partition in self.collection.partitions for item in self.items(partition))
            require_group(self.settings.group_by, (item.source for item in items if not item.absent))
        return list(self.collection.partitions)

    def items(self, partition: str) -> Sequence[Item[ListedEpisode]]:
        return self.collection.items(partition)

    def lists_all(self, partition: str) -> bool:
        return self.collection.lists_all(partition)

    def unwanted(self, partition: str, item: str) -> str | None:
        return EXCLUDED if self.settings.excludes(item) else None

    def why_unfit(self, held: Upstream) -> str | None:
        episodes = pieces(held)
        wanted = [episode for episode in episodes if not self._filters.objection(episode)] or episodes
        reasons = (self._filters.why_unfit(each) or self._why_unlike_raw(each[Rows.name]) for each in wanted)
        return next(filter(None, reasons), None)

    def _why_unlike_raw(self, held: Built) -> str | None:
        """New recordings may have another rate or size than those whose raw files are gone."""
        schema_hash = held.receipts[WHOLE].values.get("schema")
        if not (schema_hash and has_file(held)):
            return None
        if schema_hash not in self._unlike_raw:
            try:
                self._unlike_raw[schema_hash] = self.collection.why_unfit(read_rows(held.output())[0])
            except UsageError:
                self._unlike_raw[schema_hash] = None  # Nothing is left to compare with.
        return self._unlike_raw[schema_hash]

    @cached_property
    def _unlike_raw(self) -> dict[str, str | None]:
        return {}

    def listing_hash(self, partition: str) -> str | None:
        """Other outputs keep files inside packs, and an input's own functions are part of no recipe."""
        if self.settings.output != "ctrl_world" or self.settings.inputs:
            return None
        episodes = [(item.id, item.source.ref, item.source.member.schema_hash) for item in self.items(partition)]
        meanings = [member.meanings_hash for member in self.collection.members.values()]
        return hash_bytes(msgspec.msgpack.encode([episodes, meanings]))

    def suits_waves(self) -> bool:
        return not self._leaves_out_copies()

    def _leaves_out_copies(self) -> bool:
        return self.settings.drop_duplicates or self.collection.holds_out

    def redundant(self) -> Mapping[str, Mapping[str, str]]:
        # Without the raw data, only the ledgers can tell whether any episode is held out.
        with suppress(UsageError):
            if not self._leaves_out_copies():
                return {}
        return redundant_items(self.layout, [step.name for step in self.steps()], self._filters, self.cache)

    def contents(self, built: Built) -> Set[str]:
        return {hash_value([built.facts()["fingerprint"], built.facts()["cameras"]])}

    def recording(self, built: Built) -> str:
        facts = built.facts()
        if not facts["fingerprint"]:
            return ""
        return hash_value([facts["fingerprint"], facts["cameras"]]) if facts.get("is_still") else facts["fingerprint"]

    def sample_versions(self, folder: Path, rows: "pa.RecordBatch", items: Mapping[str, str]) -> Iterable[str]:
        """A corrected instruction changes none of an episode's own files, and nor does trimming without cameras."""
        edits = zip(*rows.select(["id", "frames", "instruction"]).to_pydict().values(), strict=True)
        return (
            f"{items.get(name) or items[name.rpartition('/')[0]]} {frames} {instruction}"
            for name, frames, instruction in edits
        )

    def edits_between(self, before: Path, after: Path, settings: Mapping[str, tuple[Any, Any]]) -> Sequence[Edit]:
        from robo_assets.episodes.outputs.changes import edits_between  # It imports pyarrow.

        return edits_between(before, after, settings)

    def derived_statistics(self, folder: Path) -> Mapping[str, Any]:
        return pooled_statistics(folder)

    def before_build(self) -> None:
        self.settings.marks_home.settle()

    def steps(self) -> Sequence[Step[ListedEpisode]]:
        later = [
            *self._measures(),
            *self._output.steps(),
            *([Depth(self.settings)] if self.settings.has_depth else []),
        ]
        if not self.settings.has_transforms:
            return [Rows(self.settings, measure_frames_at_hand if self.settings.measure_pictures else None), *later]
        return [Rows(self.settings), Transforms(self.settings), *map(ForEachPiece, later)]

    def _measures(self) -> list[Measures]:
        return [Measures(self.settings)]

    def splitter(self) -> Splitter:
        return self._output.splitter()

    def warnings(self) -> Sequence[str]:
        try:
            of_output = self._output.review(self.collection.outcome)
        except UsageError:
            if self.collection.is_foreseeable:
                raise
            of_output = ()  # A user's function may yet make the episodes fit.
        return [*self.collection.warnings(), *of_output]

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        return {"output": "lerobot"} if Search(folder).datasets else None

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any]:
        from robo_assets.datasets.episodes.sample import write_sample

        return write_sample(folder)
