"""One listed episode, as steps get it: enough to open it in any process, whatever its format."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.edits import select_rows
from robo_assets.episodes.record import MAX_ROWS, Episode, Feature, Schema
from robo_assets.episodes.source import Named, Ref, Source

WORK_FOLDER = ".episodes"
"""In `out`: each episode's own files, which know no numbering. The trainer's files are put together from them."""


@dataclass(frozen=True)
class Member:
    """One of the datasets in `raw`, with what the settings choose from it."""

    source: type[Source]
    root: Path
    named: Named
    schema: Schema
    prefix: str
    """What its files' paths lack to be relative to `raw`."""

    key: str = ""
    """Its path under `raw`."""
    own_names: Mapping[str, str] = field(default_factory=dict)
    """For each camera and column that its `rename` changes, the name that it has in the source."""
    orders: Mapping[str, Sequence[int]] = field(default_factory=dict)
    """For each column whose dimensions are put in the order of the other datasets, their places in the source."""
    cache: ListingCache | None = field(default=None, compare=False)
    """For a source that `caches_in_open`."""

    @cached_property
    def schema_hash(self) -> str:
        """Without `meanings`, which change no number: a release that knows more of a format need not read it again."""
        shaping = msgspec.to_builtins(self.schema) | {"left_out": {}}
        del shaping["meanings"]
        if shaping.pop("has_inferred_robot"):
            shaping["robot_type"] = None
        for name in ("depth", "modality"):
            if not shaping[name]:
                del shaping[name]
        edits = {"own_names": self.own_names, "orders": self.orders}
        return hash_bytes(msgspec.json.encode(shaping | {name: each for name, each in edits.items() if each}))[:16]

    @cached_property
    def meanings_hash(self) -> str:
        return hash_bytes(msgspec.json.encode(self.schema.meanings))[:16]

    def as_merged(self, episode: Episode) -> Episode:
        """With the names that all the datasets share."""
        new = {own: name for name, own in self.own_names.items()}

        def renamed(table: Mapping[str, Any]) -> dict[str, Any]:
            return {
                new.get(name, name): value for name, value in table.items() if name in new or name not in self.own_names
            }

        return replace(episode, columns=renamed(episode.columns), cameras=renamed(episode.cameras)) if new else episode


@dataclass(slots=True)
class ListedEpisode:
    member: Member
    ref: Ref
    folder: str
    """For its own files, relative to `out`."""
    picks: Sequence[int] | None = field(default=None, kw_only=True)
    """The rows that transforms have kept of it, if not all."""

    @property
    def files(self) -> list[str]:
        return [self.member.prefix + file for file in self.ref.files]

    @property
    def where(self) -> str:
        """For messages."""
        root, files = self.member.root, self.ref.files
        is_own_file = len(files) == 1 and not root.is_file()
        return f"{root / files[0] if is_own_file else root} (episode {self.ref.id})"

    @contextmanager
    def open(self, columns: Sequence[str] | None = None) -> Iterator[Episode]:
        """Checked against the schema, with the chosen cameras as they are stored. By default, the chosen columns."""
        member, schema = self.member, self.member.schema
        if self.ref.fault:
            raise BadInput(self.ref.fault)
        names = list(schema.columns) if columns is None else columns
        source = member.source(member.root, member.named, member.cache or ListingCache(member.root))
        where, own_names = self.where, [member.own_names.get(name, name) for name in names]
        if source.has_tables:
            where = f"{member.root / self.ref.files[0]} (episode {self.ref.id})"
        files = (source.folder / name for name in self.ref.files)
        with fetched(member.root, files), source.open(self.ref, own_names) as as_stored:
            episode = member.as_merged(as_stored)
            if not 0 < len(episode) <= MAX_ROWS:
                raise BadInput(f"{where} has {len(episode):,} rows; wanted 1 to {MAX_ROWS:,}")
            for wanted, found in ((names, episode.columns), (schema.all_cameras, episode.cameras)):
                for name in wanted:
                    if name not in found:
                        raise BadInput(f"{where} has no {name!r}, which the dataset's other episodes have")
                    if len(found[name]) != len(episode):
                        raise BadInput(f"{where}: {name} has {len(found[name])} rows; wanted {len(episode)}")
            typed, notes = {}, list(episode.notes)
            for name in names:
                typed[name] = _typed(episode.columns[name], schema.columns[name], f"{where}: {name}")
                if name in member.orders:
                    typed[name] = typed[name][:, member.orders[name]]
                if typed[name].dtype.kind != "f":
                    continue
                is_finite = _is_finite(typed[name])
                if name in (*schema.state, *schema.action):
                    _require(is_finite, typed[name], f"{where}: {name}", schema.columns[name])
                elif not is_finite.all():
                    notes.append(f"{name} has NaN or infinity. It is neither state nor action, so it is kept as it is")
            cameras = {name: episode.cameras[name] for name in schema.all_cameras}
            checked = replace(episode, columns=typed, cameras=cameras, notes=notes)
            yield checked if self.picks is None else select_rows(checked, self.picks)


def _typed(values: np.ndarray, feature: Feature, where: str) -> np.ndarray:
    if values.size != len(values) * feature.width:
        raise BadInput(f"{where} has the shape {list(values.shape[1:])} in each row; wanted {list(feature.shape)}")
    values = values.reshape(len(values), *feature.shape)
    if feature.dtype == "string":
        return values
    if values.dtype.kind not in "biuf":
        raise BadInput(f"{where} holds {values.dtype}; wanted {feature.dtype}")
    with np.errstate(all="ignore"):
        typed = values.astype(feature.dtype, copy=False)
    if typed.dtype.kind != "f":
        _require(typed == values, values, where, feature)
    return typed


def _is_finite(values: np.ndarray) -> np.ndarray:
    """As float32, which trainers get."""
    with np.errstate(all="ignore"):
        return np.asarray(np.isfinite(values.astype(np.float32, copy=False)))


def _require(is_sound: np.ndarray, values: np.ndarray, where: str, feature: Feature) -> None:
    if not is_sound.all():
        place = tuple(np.argwhere(~is_sound)[0])
        value = str(values[place]).replace("nan", "NaN")
        raise BadInput(f"{where} is {value} in row {place[0]}; wanted finite {feature.dtype} numbers")
