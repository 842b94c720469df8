"""One listed episode, as steps get it: enough to open it in any process, whatever its format."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.fetching import fetched
from robo_assets.episodes.record import MAX_ROWS, Episode, Feature, Schema
from robo_assets.episodes.source import Named, Ref, Source
from robo_assets.media.images.fitting import Size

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

    @cached_property
    def schema_hash(self) -> str:
        return hash_bytes(msgspec.json.encode(msgspec.structs.replace(self.schema, left_out={})))[:16]


@dataclass(slots=True)
class Take:
    member: Member
    ref: Ref
    folder: str
    """For its own files, relative to `out`."""

    @property
    def files(self) -> list[str]:
        return [self.member.prefix + file for file in self.ref.files]

    @property
    def where(self) -> str:
        """For messages."""
        root, files = self.member.root, self.ref.files
        is_own_file = len(files) == 1 and not root.is_file()
        return f"{root / files[0] if is_own_file else root} (episode {self.ref.id})"

    def estimate_pixels(self, size: Size | None, frame_step: int) -> int:
        """Of all its cameras' kept frames."""
        sizes = (size or (view.height, view.width) for view in self.member.schema.cameras.values())
        return self.ref.rows // frame_step * sum(map(math.prod, sizes))

    @contextmanager
    def open(self, columns: Sequence[str] | None = None) -> Iterator[Episode]:
        """Checked against the schema, with the chosen cameras as they are stored. By default, the chosen columns."""
        member, schema = self.member, self.member.schema
        if self.ref.fault:
            raise BadInput(self.ref.fault)
        names = list(schema.columns) if columns is None else columns
        source = member.source(member.root, member.named, ListingCache(member.root))
        where = self.where
        files = (source.folder / name for name in self.ref.files)
        with fetched(member.root, files), source.open(self.ref, names) as episode:
            if not 0 < len(episode) <= MAX_ROWS:
                raise BadInput(f"{where} has {len(episode):,} rows; wanted 1 to {MAX_ROWS:,}")
            for wanted, found in ((names, episode.columns), (schema.cameras, episode.cameras)):
                for name in wanted:
                    if name not in found:
                        raise BadInput(f"{where} has no {name!r}, which the dataset's other episodes have")
                    if len(found[name]) != len(episode):
                        raise BadInput(f"{where}: {name} has {len(found[name])} rows; wanted {len(episode)}")
            typed, notes = {}, list(episode.notes)
            for name in names:
                typed[name] = _typed(episode.columns[name], schema.columns[name], f"{where}: {name}")
                if typed[name].dtype.kind != "f":
                    continue
                is_finite = _is_finite(typed[name])
                if name in (*schema.state, *schema.action):
                    _require(is_finite, typed[name], f"{where}: {name}", schema.columns[name])
                elif not is_finite.all():
                    notes.append(f"{name} has NaN or infinity. It is neither state nor action, so it is kept as it is")
            cameras = {name: episode.cameras[name] for name in schema.cameras}
            yield replace(episode, columns=typed, cameras=cameras, notes=notes)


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
