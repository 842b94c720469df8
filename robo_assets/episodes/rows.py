"""The `rows` step: checks an episode and keeps all of it but the pixels, so that later steps need not open it.

It also hashes what each camera stores. Later steps go by those hashes, and not by raw files, so a change to a file that
many episodes share encodes only the cameras that really changed.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby, islice
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec
import numpy as np
import xxhash

from robo_assets.engine.errors import BadInput, CheckFailed, Filtered, RunFailed, UsageError, first_few, unknown
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.own_code import CODE, code_hash
from robo_assets.engine.remote.mirror import Mirror
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, recorded_partitions
from robo_assets.engine.step import WHOLE, Built, Check, Column, Item, Job, Part, Step, Upstream, unnumbered
from robo_assets.episodes.edits import NOT_IN_OTHER_COLUMNS
from robo_assets.episodes.listed import ListedEpisode, Member
from robo_assets.episodes.record import Episode, Schema
from robo_assets.episodes.resampling import HELD
from robo_assets.episodes.settings import EpisodeSettings, Reading

EXCLUDED = "in `exclude`"
CAMERAS_HASHED = "cameras_hashed"
"""False in the recipe of a receipt that was migrated from raw files' hashes."""
_INPUT, _NUMBER = "input", "episode_index"
_ASKED_FOR_GROUP = 3
# Raise it when the sources accept what they used to reject.
_CHECKS_VERSION = 2
_SHAPING = {"source", "fps", "cameras", "state_columns", "action_columns", "other_columns", "instruction", "group_by"}


class _Stored(msgspec.Struct, omit_defaults=True):
    schema: Schema
    columns: dict[str, bytes | list[str]]
    instructions: list[tuple[int, str]]
    """Each with the number of rows that it lasts."""
    metadata: dict[str, Any]
    picks: list[int] | None = None
    """After transforms, the recording's row that each row has the frames of."""


class Rows(Step[ListedEpisode]):
    name = "rows"
    description = "Each sound episode's numbers and instructions, its fingerprint, and a hash of each camera."
    version = 1
    tools = ("numpy",)
    # The schema holds the rate too. So an answer that only confirms it keeps episodes whose raw files are gone.
    may_mix = frozenset({"fps", CAMERAS_HASHED})

    def __init__(
        self, settings: EpisodeSettings, more_facts: Callable[[Schema, Episode], Mapping[str, Any]] | None = None
    ) -> None:
        """`more_facts` sees each episode while it is open, to spare a later step from reading it again."""
        self.settings, self._more_facts = settings, more_facts
        self._stores = settings.stores_rows
        self._own_values: dict[str, dict[str, Any]] = {}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        recipe, source = self.settings.model_dump(mode="json", include=_SHAPING), self.settings.source or ""
        if self.settings.depth:
            recipe["depth"] = self.settings.depth
        try:
            return {WHOLE: recipe | {CODE: code_hash(resolve_name(source))} if ":" in source else recipe}
        except (ImportError, AttributeError) as error:
            raise RunFailed(f"the source {source!r} cannot be imported ({error})") from error

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        listed = item.source
        if self.settings.excludes(item.id):
            raise Filtered(EXCLUDED)
        if listed.ref.fault:
            raise BadInput(listed.ref.fault)
        values = {"place": listed.ref.place, "split": listed.ref.split, "schema": listed.member.schema_hash}
        if listed.member.key not in self._own_values:
            self._own_values[listed.member.key] = self._values_of(listed.member)
        values |= self._own_values[listed.member.key]
        writes = (f"{listed.folder}/rows.msgpack",) if self._stores else ()
        return {WHOLE: Part(listed.files, values, writes, judged_by=_CHECKS_VERSION)}

    def _values_of(self, member: Member) -> dict[str, Any]:
        """What shapes one input's episodes beside the recipe."""
        own, kinds = self.settings.input_of(member.key), member.schema.kinds(member.schema.action)
        values = own.model_dump(
            mode="json", include=set(Reading.model_fields) - {"action_kinds"}, exclude_defaults=True
        )
        if ":" in (own.source or ""):
            values[CODE] = code_hash(member.source)
        # `frame_step` goes by the kinds that are stored here.
        if self.settings.frame_step > 1 and self.settings.thins_actions and not set(kinds) <= set(HELD):
            values["action_kinds"] = kinds
        if own.action_kinds or self.settings.action_kinds:  # The output records them.
            values["action_kinds"] = kinds
        return values

    def build(self, job: Job[ListedEpisode]) -> None:
        member = job.item.source.member
        schema = member.schema
        with job.item.source.open() as episode:
            cameras = {name: camera.digest() for name, camera in episode.cameras.items()}
            if self._more_facts:
                job.record(**self._more_facts(schema, episode))
        texts = [text if text.strip() else member.named.instruction for text in episode.instructions]
        stored = stored_rows(schema, replace(episode, instructions=texts))
        if self._stores:
            job.output().write_bytes(stored)
        else:
            job.record(hash=hash_bytes(stored))
        numbers = episode.joined((*schema.state, *schema.action))
        job.record(
            rows=len(episode), fingerprint=fingerprint(numbers), instructions=instruction_runs(texts), cameras=cameras
        )
        if member.key:
            job.record(input=member.key)
        if not episode.metadata.get("success", True):
            job.record(success=False)
        if episode.notes:
            job.record(notes=list(episode.notes))
        if (numbers == numbers[0]).all():
            job.record(is_still=True)
        if self.settings.group_by:
            job.record(group=_group(episode, self.settings, job.item))
        job.count(rows=len(episode))

    def estimate_bytes(self, item: Item[ListedEpisode]) -> int:
        """With the output's copy of them."""
        schema = item.source.member.schema
        return 2 * 4 * item.source.ref.rows * schema.width(list(schema.columns)) if self._stores else 0

    def checks(self) -> Sequence[Check]:
        check = Check("numbers_match_fingerprint", "The stored state and action are the source's.", _check_fingerprint)
        return [check] if self._stores else []

    def columns(self) -> Sequence[Column]:
        file = Column("rows.msgpack", "msgpack", "The chosen columns, the instructions and the metadata, unedited.")
        return [file] if self._stores else []


def has_file(rows: Built) -> bool:
    return bool(rows.receipts[WHOLE].outputs)


def rows_hash(rows: Built) -> str:
    """Of what the step stores, or would store."""
    return str(rows.facts().get("hash") or rows.receipts[WHOLE].outputs[0].hash)


def fingerprint(numbers: np.ndarray) -> str:
    """Of the state and the action, side by side. Stored splits and marks depend on this never changing."""
    # Adding zero makes -0.0 and 0.0 one.
    return xxhash.xxh3_64_hexdigest((numbers + np.float32(0)).astype("<f4").tobytes(), seed=len(numbers))


def instruction_runs(instructions: Sequence[str]) -> list[tuple[int, str]]:
    return [(len(list(rows)), text) for text, rows in groupby(instructions)]


def stored_rows(schema: Schema, episode: Episode, picks: list[int] | None = None) -> bytes:
    columns = {
        name: values.ravel().tolist() if schema.columns[name].dtype == "string" else values.tobytes()
        for name, values in episode.columns.items()
    }
    schema, runs = msgspec.structs.replace(schema, left_out={}), instruction_runs(episode.instructions)
    return msgspec.msgpack.encode(_Stored(schema, columns, runs, episode.metadata, picks))


def read_picks(path: Path) -> list[int] | None:
    return _read(path).picks


def _read(path: str | Path) -> _Stored:
    """A path that ends in a number stands for that episode among those of one file."""
    name, number = unnumbered(os.fspath(path))
    with open(name, "rb", buffering=0) as file:
        data = file.read()
    own = data if number is None else msgspec.msgpack.decode(data, type=list[msgspec.Raw])[number]
    return msgspec.msgpack.decode(own, type=_Stored)


def read_rows(path: str | Path) -> tuple[Schema, Episode]:
    """What the step wrote, as an episode without cameras."""
    stored = _read(path)
    instructions: list[str] = []
    for rows, text in stored.instructions:
        instructions += [text] * rows
    columns = {}
    for name, data in stored.columns.items():
        feature = stored.schema.columns[name]
        values = np.frombuffer(data, feature.dtype) if isinstance(data, bytes) else np.array(data, object)
        columns[name] = values.reshape(len(instructions), *feature.shape)
    return stored.schema, Episode(columns, instructions, {}, stored.metadata)


def built_schema(out: Path) -> Schema | None:
    """That of one episode in `out`."""
    layout = Layout(out)
    for partition in recorded_partitions(layout, Rows.name):
        ledger = Ledger(layout, Rows.name, partition)
        for built in islice(filter(None, map(ledger.built, ledger.entries)), 1):
            with suppress(FileNotFoundError, msgspec.DecodeError):
                return _read(built.output()).schema if has_file(built) else None
    return None


def built_partitions(out: Path) -> set[str]:
    """Those that have a built episode."""
    layout = Layout(out)
    ledgers = (Ledger(layout, Rows.name, partition) for partition in recorded_partitions(layout, Rows.name))
    return {each.header.partition for each in ledgers if any(entry.published for entry in each.entries.values())}


@contextmanager
def open_cameras(job: Job[ListedEpisode], names: Sequence[str]) -> Iterator[Episode]:
    """For a later step: the source's episode without columns, if these cameras are still what `rows` saw."""
    seen = job.upstream[Rows.name].facts()["cameras"]
    with job.item.source.open(()) as episode:
        for name in names:
            digest = episode.cameras[name].digest()
            # Release 0.2.0 stored a turned video's digest without what follows the plus.
            if seen[name] not in (digest, digest.partition("+")[0]):
                raise RunFailed(f"the raw files of episode {job.item.id} changed during the build; build again")
        yield episode


def require_group(key: str, listed_episodes: Iterable[ListedEpisode]) -> None:
    """A slip in `group_by` would reject every episode. Only an opened one shows its metadata, so a few are asked."""
    known: dict[str, None] = {}
    for listed in islice(listed_episodes, _ASKED_FOR_GROUP):
        schema = listed.member.schema
        if key in (_INPUT, _NUMBER, *schema.columns) or Mirror.around(listed.member.root):
            return
        with suppress(BadInput, FileNotFoundError), listed.open(()) as episode:
            if _uncarried_column(listed, key) is not None:
                return
            uncarried = (name for name, why in schema.left_out.items() if why == NOT_IN_OTHER_COLUMNS and name != key)
            known |= dict.fromkeys([*episode.metadata, *schema.columns, *uncarried])
    if known and key not in known:
        raise UsageError(
            f"`group_by`: {unknown('column or metadata key', key, known)}. There are {first_few([*known], 40)}"
        )


def _group(episode: Episode, settings: EpisodeSettings, item: Item[ListedEpisode]) -> str:
    key = settings.group_by or ""
    if key in episode.metadata:
        return str(episode.metadata[key])
    if key in (_INPUT, _NUMBER) and key not in episode.columns:
        return item.source.member.key if key == _INPUT else item.id
    column = episode.columns[key] if key in episode.columns else _uncarried_column(item.source, key)
    if column is None:
        problem = unknown("column or metadata key", key, [*episode.metadata, *episode.columns])
        raise BadInput(f"episode {item.id}, `group_by`: {problem}")
    return settings.group_name(column[:1].ravel().tolist())


def _uncarried_column(listed: ListedEpisode, name: str) -> np.ndarray | None:
    """A LeRobot table can be asked for any of its columns, such as `task_index`."""
    member = listed.member
    if not member.source.has_tables:
        return None
    with member.source(member.root, member.named, ListingCache(member.root)).open(listed.ref, [name]) as episode:
        return episode.columns.get(name)


def _check_fingerprint(built: Built) -> None:
    if not has_file(built):
        return
    try:
        schema, episode = read_rows(built.output())
    except (ValueError, msgspec.DecodeError) as error:
        raise CheckFailed(f"{built.output()}: {error}") from None
    if fingerprint(episode.joined((*schema.state, *schema.action))) != built.facts()["fingerprint"]:
        raise CheckFailed(f"{built.output()} no longer holds the numbers of episode {built.id}")
