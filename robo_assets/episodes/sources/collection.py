"""All the datasets in `raw` as one: their episodes under ids that cannot collide, and the schema that they share.

A dataset that cannot be read costs only itself, and so does one that arrives later and does not fit. Each is rejected.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import structs

from robo_assets.engine.errors import BadInput, UsageError, first_few, unknown
from robo_assets.engine.files import printable
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.step import Item
from robo_assets.episodes.edits import chosen
from robo_assets.episodes.inputs import reading_of, shared_names, with_names
from robo_assets.episodes.listed import WORK_FOLDER, ListedEpisode, Member
from robo_assets.episodes.record import Schema
from robo_assets.episodes.rows import built_partitions, built_schema
from robo_assets.episodes.settings import EpisodeSettings, InputSettings, is_named_by, paths_above
from robo_assets.episodes.source import Ref, Source
from robo_assets.episodes.sources.merging import differences, in_order_of, merged, real_names
from robo_assets.episodes.sources.search import Search, under
from robo_assets.episodes.sources.table import SOURCES, source_class
from robo_assets.episodes.split_names import SplitNames, question
from robo_assets.episodes.transforms.pipeline import Pipeline


class Collection:
    """One look at `raw`. Its datasets go by their paths from there, which is "" for `raw` itself."""

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        self.settings, raw = settings, settings.raw
        for source in filter(None, [settings.source, *(each.source for each in settings.inputs.values())]):
            if not source_class(source).reads_urls and url_of(raw):
                raise UsageError(f"the source {source} does not say `reads_urls`, so `raw` must be a local folder")
        self._search = Search(raw, lambda key: settings.input_of(key).source or settings.source)
        self.formats = self._search.datasets
        self._readings = {key: reading_of(settings, key) for key in self.formats}
        self.sources: dict[str, Source] = {}
        for key, name in self.formats.items():
            own_cache = ListingCache(cache.folder / "sources" / file_name(key), cache.writable)
            self.sources[key] = source_class(name)(raw / key, self._readings[key].named, own_cache)
        self.pipelines = {key: Pipeline(settings, key) for key in self.formats}
        self._own_names: dict[str, dict[str, str]] = {}
        self._orders: dict[str, dict[str, list[int]]] = {}
        self.own_schemas: dict[str, Schema] = {}
        self._listed: dict[str, list[str]] = {}
        """The partitions of each dataset that can be listed."""
        self._faults = dict(self._search.faults)
        """Why all of a dataset is rejected."""
        self._read_metadata()
        self._require_inputs()
        for clock in {schema.clock for schema in self.own_schemas.values() if schema.clock}:
            self.own_schemas = {key: self.sources[key].with_clock(own, clock) for key, own in self.own_schemas.items()}
        schemas = merged(self._fitting())
        self.members = {key: self._member(key, schema) for key, schema in schemas.items()}
        """The datasets that are merged."""

    @property
    def schema(self) -> Schema:
        """The first dataset's. The others give the same output."""
        return next(iter(self.members.values())).schema

    @cached_property
    def outcome(self) -> Schema:
        """What the output gets, as far as the transforms can be foreseen."""
        key = min(self.members, key=lambda key: not self.pipelines[key].is_foreseeable)
        return self.pipelines[key].outcome(self.members[key].schema)

    @property
    def is_foreseeable(self) -> bool:
        return any(self.pipelines[key].is_foreseeable for key in self.members)

    @cached_property
    def partitions(self) -> dict[str, tuple[str, str | None]]:
        """Each with its dataset, and its name there. What cannot be listed is a partition of one rejected item."""
        found: dict[str, tuple[str, str | None]] = {
            key or ".": (key, None) for key in self._faults.keys() - self._listed
        }
        found |= {under(key, name): (key, name) for key, names in self._listed.items() for name in names}
        return dict(sorted(found.items()))

    @cached_property
    def holds_out(self) -> bool:
        """Whether a source, a folder's name or a setting for a folder puts episodes in val or test."""
        for partition, (key, _) in self.partitions.items():
            names = self.sources[key].splits() if key in self.members else ()
            splits = {self._split_names.split_of(f"{partition}/", name) for name in ("train", *names)}
            if splits != {"train"} or self.settings.split_by_name(f"{partition}/"):
                return True
        return False

    def lists_all(self, partition: str) -> bool:
        key, name = self.partitions.get(partition, ("", None))
        return name is not None and self.sources[key].lists_all_of(name)

    def items(self, partition: str) -> list[Item[ListedEpisode]]:
        if partition not in self.partitions:
            return []
        key, name = self.partitions[partition]
        folder = f"{WORK_FOLDER}/{file_name(partition)}"
        if name is None:
            ref = Ref(partition, [], fault=self._faults[key])
            return [Item(partition, ListedEpisode(next(iter(self.members.values())), ref, folder))]
        member, items = self.members.get(key) or self._member(key, self.schema), []
        for ref in self.sources[key].episodes(name):
            episode_id = under(key, ref.id)
            split = self._split_names.split_of(episode_id, ref.split)
            fault = ref.fault or self._faults.get(key, "")
            if (split, fault) != (ref.split, ref.fault):
                ref = structs.replace(ref, split=split, fault=fault)
            items.append(
                Item(episode_id, ListedEpisode(member, ref, f"{folder}/{file_name(ref.id)}"), ref.weight, ref.absent)
            )
        return items

    def why_unfit(self, built: Schema) -> str | None:
        """For episodes whose raw files are gone."""
        schemas = {"what was built": built, "raw": self.outcome}
        return differences(schemas, self.settings, () if self.is_foreseeable else ["raw"]) or None

    def needs(self) -> dict[str, str]:
        """The settings that must be given before a build, each with the reason."""
        needs, schema = {}, self.schema
        without_rate = [key for key, member in self.members.items() if member.schema.fps is None]
        if without_rate:
            is_all = len(without_rate) == len(self.members)
            needs["fps"] = f"{'it' if is_all else first_few(without_rate)} does not record its rate"
        for key, member in self.members.items():
            needs |= self.sources[key].needs()
            reason = member.schema.fps and self.pipelines[key].question(member.schema)
            if reason:
                needs["action_kinds"] = reason
        declared = (name for key in self.members for name in self.sources[key].splits())
        unknown_splits = self._split_names.unknown(declared)
        if unknown_splits:
            needs["split_names"] = question(unknown_splits)
        numeric = first_few([name for name, feature in schema.columns.items() if feature.dtype != "string"], 40)
        for setting, noun, names in (
            ("state_columns", "state", schema.state),
            ("action_columns", "action", schema.action),
        ):
            is_made = noun == "action" and self.outcome.action
            if is_made:
                needs.pop(setting, None)
            is_given = getattr(self._readings[next(iter(self.members))], setting) is not None
            if not (names or is_made or is_given or setting in needs) and not schema.has_lerobot_names:
                needs[setting] = f"no convention says which columns are its {noun} (it has {numeric}; [] is none)"
        return needs

    def not_carried(self) -> dict[str, list[str]]:
        """By the reason, all that the source holds and no output gets."""
        by_reason: dict[str, dict[str, None]] = {}
        for member in self.members.values():
            for name, reason in member.schema.left_out.items():
                by_reason.setdefault(reason, {})[name] = None
        return {reason: list(names) for reason, names in by_reason.items()}

    def warnings(self) -> Iterator[str]:
        for key in self.members:
            yield from (f"{key}: {text}" if key else text for text in self.sources[key].warnings())
        for reason, names in self.not_carried().items():
            yield f"Not carried: {first_few(names, 20)} ({reason})"
        others = self._search.others
        if others:
            yield f"Passed over, as no known format: {first_few(list(map(printable, others)))}"
        given = {key: self._readings[key].fps for key in self.own_schemas}
        rates = {own.fps for key, own in self.own_schemas.items() if own.fps and given[key] not in (None, own.fps)}
        if rates:
            found = first_few(sorted(f"{rate:g}" for rate in rates))
            yield f"`fps` overrides the source's own rate, {found}. It drops no frames; `rate` does"
        reordered = [key or "." for key in self.members if self._orders.get(key)]
        if reordered:
            yield f"The joints of {first_few(reordered)} are put in the dataset's order, by their names"

    def _prefix(self, folder: Path) -> str:
        if not folder.is_relative_to(self.settings.raw):
            return f"{folder}/"
        return "".join(f"{part}/" for part in folder.relative_to(self.settings.raw).parts)

    def _member(self, key: str, schema: Schema) -> Member:
        source = self.sources[key]
        edits = self._own_names.get(key, {}), self._orders.get(key, {})
        prefix, cache = self._prefix(source.folder), source.cache if source.caches_in_open else None
        return Member(type(source), source.root, source.named, schema, prefix, key, *edits, cache=cache)

    @cached_property
    def _split_names(self) -> SplitNames:
        """A folder to which the settings give a split by its path needs no other answer."""
        paths = {path for partition in self.partitions for path in paths_above(partition)[1:]}
        placed = {path.rpartition("/")[2] for path in paths if self.settings.split_by_name(f"{path}/")}
        answers = dict.fromkeys(placed.intersection(SplitNames({}, self.partitions).unknown(())), "train")
        return SplitNames({**answers, **self.settings.split_names}, self.partitions)

    def _read_metadata(self) -> None:
        errors = []
        for key, source in self.sources.items():
            try:
                self._read_one(key, source)
            except (BadInput, UsageError) as error:
                self._faults[key] = str(error)
                errors.append(str(error))
        if not self.own_schemas:
            raw, formats = self.settings.raw, self.settings.source or ", ".join(SOURCES)
            nothing = f"{url_of(raw) or raw} has no episodes: looked there, and in all its folders, for {formats}"
            raise UsageError(errors[0] if errors else ". ".join([nothing, *list(self._faults.values())[:3]]))

    def _require_inputs(self) -> None:
        """A slip in a name would leave a day unconverted, or in train. One whose raw files are gone is no slip."""
        for pattern, own in self.settings.inputs.items():
            if any(is_named_by(key, pattern) for key in (*self.formats, *self._faults)):
                continue
            # A file of many episodes can be given a split, though it is read with the others of its folder.
            is_a_file = any(
                is_named_by(under(key, name), pattern) for key in self._listed for name in self._listed[key]
            )
            if is_a_file and own == InputSettings(split=own.split):
                continue
            if is_a_file or not any(is_named_by(each, pattern) for each in built_partitions(self.settings.out)):
                known = [key or "." for key in self.formats]
                raise UsageError(f"`inputs`: {unknown('dataset', pattern, known)}. `raw` has {first_few(known, 10)}")

    def _read_one(self, key: str, source: Source) -> None:
        try:
            schema = source.schema()
        except BadInput:
            self._listed[key] = list(source.partitions())  # Each of its episodes is listed with its own fault.
            raise
        source.splits()
        partitions = list(source.partitions())
        if not partitions and len(self.sources) > 1:
            raise BadInput(f"{source.root} holds no episode")
        self.own_schemas[key], self._listed[key] = schema, partitions

    def _fitting(self) -> dict[str, Schema]:
        """What the settings choose from the datasets that can be merged."""
        schemas, misfits = {}, {}
        for key, schema in self.own_schemas.items():
            try:
                schemas[key] = self._chosen(key, schema)
            except UsageError as error:
                misfits[key] = f"{self.sources[key].root}: {error}"
        schemas = self._in_one_order(schemas)
        if not misfits and not self._differences(schemas):
            return schemas
        established = self._established()
        refused = [misfits[key] for key in established if key in misfits]
        if refused:
            raise UsageError(refused[0])
        model = {key: schemas[key] for key in established}
        problem = self._differences(model)
        if problem:
            raise UsageError(f"the datasets in {self.settings.raw} cannot be merged: {problem}")
        for key, schema in schemas.items():
            problem = self._differences(model | {key: schema})
            if problem:
                misfits[key] = f"{self.sources[key].root} does not fit the other datasets: {problem}"
        self._faults |= misfits
        return {key: schema for key, schema in schemas.items() if key not in misfits}

    def _chosen(self, key: str, schema: Schema) -> Schema:
        names = shared_names(self.settings.input_of(key).rename, schema)
        self._own_names[key] = {new: old for old, new in names.items()}
        schema = with_names(chosen(schema, self._readings[key]), names)
        self.pipelines[key].outcome(schema)  # It refuses transforms that do not suit this dataset.
        return schema

    def _in_one_order(self, schemas: dict[str, Schema]) -> dict[str, Schema]:
        """That of what is built, so that no new day changes it. At first, that of the first dataset with names."""
        model = next((each for each in schemas.values() if real_names(each, each.state or each.action)), None)
        if model is None:
            return schemas
        built = built_schema(self.settings.out)
        if built:
            model = in_order_of(built, model)[0]
        ordered = {key: in_order_of(model, schema) for key, schema in schemas.items()}
        self._orders = {key: orders for key, (_, orders) in ordered.items()}
        return {key: schema for key, (schema, _) in ordered.items()}

    def _differences(self, schemas: dict[str, Schema]) -> str:
        outcomes = {key: self.pipelines[key].outcome(schema) for key, schema in schemas.items()}
        # One that records no rate is asked for it.
        rate = next(filter(None, (schema.fps for schema in outcomes.values())), None)
        outcomes = {key: structs.replace(schema, fps=schema.fps or rate) for key, schema in outcomes.items()}
        unforeseen = [key for key in schemas if self.pipelines[key].has_own_function]
        return differences(outcomes, self.settings, unforeseen)

    def _established(self) -> list[str]:
        """The datasets that the others must fit: those built before. At first, all but those that lie in another."""
        built = built_partitions(self.settings.out)
        keys = [key for key in self.own_schemas if any(under(key, name) in built for name in self._listed[key])]
        return keys or [key for key in self.own_schemas if key not in self._search.nested] or list(self.own_schemas)
