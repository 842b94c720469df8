"""All the datasets in `raw` as one: their episodes under ids that cannot collide, and the schema that they share."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec import structs

from robo_assets.engine.errors import BadInput, UsageError, first_few
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.step import Item
from robo_assets.episodes.edits import chosen
from robo_assets.episodes.record import Schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.source import Source
from robo_assets.episodes.sources.table import HELD_OUT, MAX_DEPTH, SOURCES, find_datasets, source_class
from robo_assets.episodes.take import WORK_FOLDER, Member, Take


class Collection:
    """One look at `raw`. Its datasets go by their paths from there, which is "" for `raw` itself."""

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        self.settings, raw = settings, settings.raw
        if url_of(raw) and settings.source and not source_class(settings.source).reads_urls:
            raise UsageError(f"the source {settings.source} does not say `reads_urls`, so `raw` must be a local folder")
        if not (found := find_datasets(raw, settings.source)):
            formats = settings.source or ", ".join(SOURCES)
            raise UsageError(
                f"{url_of(raw) or raw} has no episodes: looked there, and {MAX_DEPTH} folders deep, for {formats}"
            )
        self.formats = {"/".join(root.relative_to(raw).parts): name for root, name in found.items()}
        self.sources: dict[str, Source] = {
            key: source_class(name)(
                raw / key, settings.named, ListingCache(cache.folder / "sources" / file_name(key), cache.writable)
            )
            for key, name in self.formats.items()
        }

    @cached_property
    def own_schemas(self) -> dict[str, Schema]:
        """A dataset without one sound episode borrows another's, so that it costs only its own episodes."""
        schemas, faults = {}, []
        for key, source in self.sources.items():
            try:
                schemas[key] = source.schema()
            except BadInput as error:
                faults.append(str(error))
        if not schemas:
            raise UsageError(faults[0])
        return schemas | {key: next(iter(schemas.values())) for key in self.sources if key not in schemas}

    @cached_property
    def members(self) -> dict[str, Member]:
        schemas = {}
        for key, schema in self.own_schemas.items():
            try:
                schemas[key] = chosen(schema, self.settings)
            except UsageError as error:
                raise UsageError(f"{self.sources[key].root}: {error}") from None
        self._require_alike(schemas)
        first = next(iter(schemas.values()))
        shared = {
            name: feature
            for name, feature in first.columns.items()
            if all(
                name in each.columns
                and (each.columns[name].dtype, each.columns[name].shape) == (feature.dtype, feature.shape)
                for each in schemas.values()
            )
        }
        members = {}
        for key, schema in schemas.items():
            source, needed = self.sources[key], (*schema.state, *schema.action)
            columns = shared | {name: schema.columns[name] for name in needed if name not in shared}
            odd = {name: "the datasets that are merged differ in it" for name in schema.columns if name not in columns}
            schema = structs.replace(
                schema,
                columns=columns,
                cameras={name: schema.cameras[name] for name in first.cameras},
                left_out=schema.left_out | odd,
                clock=schema.clock if schema.clock in columns else None,
                has_lerobot_names=schema.has_lerobot_names
                and all((each.state, each.action) == (first.state, first.action) for each in schemas.values())
                and shared.keys() >= set(needed),
            )
            members[key] = Member(type(source), source.root, source.named, schema, self._prefix(source.folder))
        return members

    @property
    def schema(self) -> Schema:
        """The first dataset's. The others give the same output."""
        return next(iter(self.members.values())).schema

    @cached_property
    def partitions(self) -> dict[str, tuple[str, str]]:
        """Each with its dataset, and its name there."""
        found = {_under(key, name): (key, name) for key, source in self.sources.items() for name in source.partitions()}
        return dict(sorted(found.items()))

    def items(self, partition: str) -> list[Item[Take]]:
        if partition not in self.partitions:
            return []
        key, name = self.partitions[partition]
        member, folder = self.members[key], f"{WORK_FOLDER}/{file_name(partition)}"
        refs = self.sources[key].episodes(name)
        if (split := key.rpartition("/")[2]) in HELD_OUT:
            refs = [structs.replace(ref, split=split) for ref in refs]
        return [
            Item(_under(key, ref.id), Take(member, ref, f"{folder}/{file_name(ref.id)}"), ref.weight, ref.absent)
            for ref in refs
        ]

    def needs(self) -> dict[str, str]:
        """The settings that must be given before a build, each with the reason."""
        needs, schema = {}, self.schema
        if schema.fps is None:
            needs["fps"] = "it does not record its rate"
        numeric = first_few([name for name, at in schema.columns.items() if at.dtype != "string"], 40)
        for setting, noun, names in (
            ("state_columns", "state", schema.state),
            ("action_columns", "action", schema.action),
        ):
            if not names and getattr(self.settings, setting) is None and not schema.has_lerobot_names:
                needs[setting] = f"no convention says which columns are its {noun} (it has {numeric}; [] is none)"
        return needs

    def warnings(self) -> Iterator[str]:
        by_reason: dict[str, dict[str, None]] = {}
        for key, member in self.members.items():
            yield from (f"{key}: {text}" if key else text for text in self.sources[key].warnings())
            for name, reason in member.schema.left_out.items():
                by_reason.setdefault(reason, {})[name] = None
        yield from (f"Not carried: {', '.join(names)} ({reason})" for reason, names in by_reason.items())
        if rates := {at.fps for at in self.own_schemas.values() if self.settings.fps} - {None, self.settings.fps}:
            found = ", ".join(sorted(f"{rate:g}" for rate in rates))
            yield f"`fps` overrides the source's own rate, {found}. It drops no frames; `frame_step` does"
        if self.settings.frame_step > 1 and any(each.schema.delta_actions for each in self.members.values()):
            yield (
                "The actions are deltas or velocities, and `frame_step` drops the rows between without adding them up, "
                "so the kept actions no longer lead from one kept state to the next"
            )

    def _prefix(self, folder: Path) -> str:
        if not folder.is_relative_to(self.settings.raw):
            return f"{folder}/"
        return "".join(f"{part}/" for part in folder.relative_to(self.settings.raw).parts)

    def _require_alike(self, schemas: dict[str, Schema]) -> None:
        values: dict[str, dict[str, list[str]]] = {}
        for key, schema in schemas.items():
            traits = {
                "rate (`fps`)": f"{schema.fps:g}" if schema.fps else "none recorded",
                "list of cameras (`cameras`)": ", ".join(sorted(schema.cameras)) or "none",
                "state's width (`state_columns`)": str(schema.width(schema.state)),
                "action's width (`action_columns`)": str(schema.width(schema.action)),
            }
            for name, view in schema.cameras.items() if self.settings.size is None else ():
                traits[f"size of {name} (`size`)"] = f"[{view.height}, {view.width}]"
            for trait, value in traits.items():
                values.setdefault(trait, {}).setdefault(value, []).append(key or ".")
        if differences := [
            f"the {trait} is " + " but ".join(f"{value} in {first_few(keys, 3)}" for value, keys in found.items())
            for trait, found in values.items()
            if len(found) > 1
        ]:
            raise UsageError(f"the datasets in {self.settings.raw} cannot be merged: {'; '.join(differences)}")


def _under(key: str, name: str) -> str:
    return f"{key}/{name}" if key else name
