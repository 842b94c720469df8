"""Any source's episodes, for a notebook or a script. Nothing is built, and nothing is written."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from html import escape
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import TYPE_CHECKING, Any

import numpy as np

from robo_assets.engine.errors import BadInput, Filtered, UsageError, first_few, unknown
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Item
from robo_assets.episodes.edits import shown
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.record import Episode, Schema, as_fraction
from robo_assets.episodes.rows import fingerprint
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.sources.collection import Collection
from robo_assets.episodes.transforms.editable import EditableEpisode
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["Episodes", "SourceEpisode", "open_episodes"]

NO_OUT = Path("/nonexistent")
"""Settings need an `out`, and a cache there holds nothing."""


def open_episodes(raw: str | os.PathLike[str], **settings: Any) -> Episodes:
    """`settings` are those of the `episodes` kind that say how to read, such as `source`, `fps` and `cameras`.

    With `rate` or `transforms`, where a plain function will do, each episode is shown as the trainer would get it.
    """
    return Episodes(EpisodeSettings.model_validate({"kind": "episodes", "raw": raw, "out": NO_OUT, **settings}))


class Episodes:
    """By position or by id."""

    def __init__(self, settings: EpisodeSettings) -> None:
        settings.list_remote(time.time())
        self.collection = Collection(settings, ListingCache(NO_OUT))
        self.schema = self.collection.schema

    @cached_property
    def ids(self) -> list[str]:
        return sorted(self._episodes, key=natural)

    @property
    def not_downloaded(self) -> list[str]:
        """The ids that the metadata lists, and of which no file is there."""
        return [item.id for item in self._items if item.absent]

    @cached_property
    def _items(self) -> list[Item[ListedEpisode]]:
        return [item for partition in self.collection.partitions for item in self.collection.items(partition)]

    @cached_property
    def recordings(self) -> dict[str, ListedEpisode]:
        return {item.id: item.source for item in self._items if not item.absent}

    @cached_property
    def _episodes(self) -> dict[str, str]:
        """Each id with that of its recording. Only running the transforms tells which there are."""
        if not self.collection.settings.has_transforms:
            return {name: name for name in self.recordings}
        found: dict[str, str] = {}
        for name in self.recordings:
            try:
                found |= {episode.id: name for episode in self._transformed(name)}
            except BadInput:
                found[name] = name
        return found

    def _transformed(self, recording: str) -> list[EditableEpisode]:
        listed = self.recordings[recording]
        pipeline, schema = self.collection.pipelines[listed.member.key], listed.member.schema
        reason = self.collection.settings.rate and pipeline.question(schema)
        if reason:
            raise UsageError(f"{listed.member.root}: {reason}, so set `action_kinds`")
        with suppress(Filtered), listed.open() as episode:
            return pipeline.run(recording, schema, replace(episode, cameras={}))
        return []

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, key: int | str) -> SourceEpisode:
        name = key if isinstance(key, str) else self.ids[key]
        if not self.collection.settings.has_transforms:
            return SourceEpisode(name, self.recordings[name])
        # By its id, an episode costs only its own recording.
        recording = name if name in self.recordings else name.rpartition("/")[0]
        return SourceEpisode(name, self.recordings[recording], partial(self._transformed, recording))

    def __iter__(self) -> Iterator[SourceEpisode]:
        return (self[name] for name in self.ids)

    def table(self) -> pd.DataFrame:
        """A row per episode, with its metadata. One that cannot be read has only a split and a `fault`."""
        import pandas as pd

        return pd.DataFrame(map(_summary, self), pd.Index(self.ids, name="id"))


@dataclass(frozen=True)
class SourceEpisode:
    """Read when first asked, which raises `BadInput` if it is damaged."""

    id: str
    listed: ListedEpisode
    transformed: Callable[[], list[EditableEpisode]] | None = None
    """Gives the episodes that the transforms make of its recording."""

    def __repr__(self) -> str:
        return f"<{self.listed.where}>"

    def __len__(self) -> int:
        return len(self._read)

    @property
    def columns(self) -> dict[str, np.ndarray]:
        return self._read.columns

    @property
    def state(self) -> np.ndarray:
        return self._read.joined(self._schema.state)

    @property
    def action(self) -> np.ndarray:
        return self._read.joined(self._schema.action)

    @property
    def state_names(self) -> list[str]:
        return self._schema.labels(self._schema.state)

    @property
    def action_names(self) -> list[str]:
        return self._schema.labels(self._schema.action)

    @property
    def instructions(self) -> Sequence[str]:
        """One for each row."""
        return self._read.instructions

    @property
    def metadata(self) -> dict[str, Any]:
        return self._read.metadata

    @property
    def fingerprint(self) -> str:
        """That of its recording, whatever the transforms do."""
        schema = self.listed.member.schema
        return fingerprint(self._recording.joined((*schema.state, *schema.action)))

    def frames(self, camera: str, step: int = 1) -> Iterator[Pixels]:
        """RGB and upright, one at a time. A depth camera gives uint16 millimetres."""
        views = self.listed.member.schema.all_cameras
        if camera not in views:
            raise UsageError(f"{unknown('camera', camera, views)}. The cameras are {', '.join(views) or 'none'}")
        picks = self._edited.source_rows.tolist() if self._edited else None
        with replace(self.listed, picks=picks).open(()) as episode:
            rows = range(0, len(episode), step)
            # A decoder may reuse its buffer.
            yield from map(np.array, shown(episode, {camera: views[camera]}).cameras[camera].frames(rows))

    def show(self, *cameras: str, step: int = 1, height: int = 240) -> None:
        """Plays cameras side by side in a notebook. By default, all of them."""
        import mediapy
        from IPython import display

        from robo_assets.media.video.writer import write_video

        schema, players = self._schema, []
        rate = as_fraction(schema.fps or 10) / step
        for name in cameras or schema.cameras:
            # mediapy's own encoding needs an ffmpeg program, which many machines lack.
            with NamedTemporaryFile() as file:
                even = (
                    np.ascontiguousarray(frame[len(frame) % 2 :, frame.shape[1] % 2 :])
                    for frame in self.frames(name, step)
                )
                write_video(Path(file.name), even, rate, "libx264", {"preset": "veryfast", "crf": "20"})
                width = height * schema.cameras[name].width // schema.cameras[name].height
                players.append(mediapy.html_from_compressed_video(file.read(), width, height, title=escape(name)))
        display.display_html(f'<div style="display:flex;flex-wrap:wrap;gap:4px">{"".join(players)}</div>', raw=True)

    @property
    def _read(self) -> Episode:
        return self._edited.record if self._edited else self._recording

    @property
    def _schema(self) -> Schema:
        return self._edited.schema if self._edited else self.listed.member.schema

    @cached_property
    def _edited(self) -> EditableEpisode | None:
        if self.transformed is None:
            return None
        episodes = {episode.id: episode for episode in self.transformed()}
        if self.id not in episodes:
            raise KeyError(f"the transforms make no episode {self.id}, but {first_few(list(episodes)) or 'none'}")
        return episodes[self.id]

    @cached_property
    def _recording(self) -> Episode:
        with self.listed.open() as episode:
            return episode


def _summary(episode: SourceEpisode) -> dict[str, Any]:
    split = {"split": episode.listed.ref.split}
    try:
        own = {"frames": len(episode), "instruction": episode.instructions[0], "fingerprint": episode.fingerprint}
    except BadInput as error:
        return split | {"fault": str(error)}
    return split | own | {key: value for key, value in episode.metadata.items() if key not in split | own}
