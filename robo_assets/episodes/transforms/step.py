"""The `transforms` step. It reads what `rows` stored and no raw file, so editing numbers costs next to nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import structs

from robo_assets.engine.hashing import hash_bytes, hash_value
from robo_assets.engine.step import WHOLE, Column, Item, Job, Part, Step, Upstream
from robo_assets.episodes.cameras import picked_digest
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.rows import Rows, instruction_runs, read_rows, stored_rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.transforms.editable import EditableEpisode
from robo_assets.episodes.transforms.pipeline import Pipeline


class Transforms(Step[ListedEpisode]):
    name = "transforms"
    description = "Each recording at the output's rate and through the transforms, as one episode or several."
    version = 1
    tools = ("numpy",)

    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings = settings
        self._pipelines: dict[str, Pipeline] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A worker imports the user's functions for itself."""
        return vars(self) | {"_pipelines": {}}

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {WHOLE: self._pipeline("").recipe()}

    def describe(self, item: Item[ListedEpisode], upstream: Upstream) -> Mapping[str, Part]:
        member = item.source.member
        own = self._pipeline(member.key).own_functions
        values = {"meanings": member.meanings_hash, "inputs": [function.recipe for function in own]}
        values |= {"cameras": upstream[Rows.name].facts()["cameras"]}
        return {WHOLE: Part((), values, (f"{item.source.folder}/transformed.msgpack",), (upstream[Rows.name].path(),))}

    def build(self, job: Job[ListedEpisode]) -> None:
        rows, member = job.upstream[Rows.name], job.item.source.member
        schema, recording = read_rows(rows.output())
        episodes = self._pipeline(member.key).run(
            rows.id, structs.replace(schema, meanings=member.schema.meanings), recording
        )
        stored = [stored_rows(each.schema, each.record, _picks(each, len(recording))) for each in episodes]
        job.output().write_bytes(msgspec.msgpack.encode(list(map(msgspec.Raw, stored))))
        job.record(episodes=[_facts(each, data, rows.facts()) for each, data in zip(episodes, stored, strict=True)])
        job.count(episodes=len(episodes))

    def columns(self) -> Sequence[Column]:
        return [Column("transformed.msgpack", "msgpack", "Each resulting episode's numbers, text and source rows.")]

    def _pipeline(self, key: str) -> Pipeline:
        if key not in self._pipelines:
            self._pipelines[key] = Pipeline(self.settings, key)
        return self._pipelines[key]


def _picks(episode: EditableEpisode, recorded: int) -> list[int] | None:
    """None if it has the recording's rows, and so its very cameras."""
    rows: list[int] = episode.source_rows.tolist()
    return None if rows == list(range(recorded)) else rows


def _facts(episode: EditableEpisode, data: bytes, recording: Mapping[str, Any]) -> dict[str, Any]:
    """What `rows` records of a recording, where this episode differs."""
    picks, cameras = _picks(episode, recording["rows"]), recording["cameras"]
    return {
        "id": episode.id,
        "rows": len(episode),
        "instructions": instruction_runs(episode.record.instructions),
        "cameras": {name: picked_digest(digest, picks) for name, digest in cameras.items()} if picks else cameras,
        "fps": episode.fps,
        "schema": hash_value(msgspec.to_builtins(episode.schema))[:16],
        "file": [len(data), hash_bytes(data)],
    }
