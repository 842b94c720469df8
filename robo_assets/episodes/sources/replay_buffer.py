"""Diffusion Policy's Zarr, as a folder or a zip: arrays of all rows in `data/`, cut by `meta/episode_ends`."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import structs

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import list_folder
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.episodes.cameras import ImageCamera
from robo_assets.episodes.depth import DepthCamera
from robo_assets.episodes.record import MAX_ROWS, Camera, Episode, Schema, View
from robo_assets.episodes.source import EPISODES_PER_PARTITION, Ref, Source, chunk_of
from robo_assets.episodes.sources.labels import (
    is_folder_file,
    own_file_names,
)
from robo_assets.episodes.sources.pixels import (
    colour_warnings,
)
from robo_assets.episodes.sources.videos import views_of
from robo_assets.episodes.sources.zarr_index import (
    IMAGE_FILES,
    STATE_NAMES,
    BufferIndex,
    first_of,
    read_column,
    read_index,
)
from robo_assets.episodes.sources.zarr_layouts import REAL_ROBOT, frames_at_rows, videos_of
from robo_assets.episodes.sources.zarr_store import ENDS, Frames, open_store, roots_in

_LISTING_VERSION = 4
_EPISODES_ASKED = 3


class ReplayBuffer(Source):
    lists_all = True
    reads_urls = True

    @classmethod
    def recognises(cls, root: Path) -> bool:
        if not root.is_file():
            return (root / ENDS).is_dir()
        with RawFile(root) as file, suppress(zipfile.BadZipFile), zipfile.ZipFile(file) as archive:
            return bool(roots_in(archive.namelist()))
        return root.name.endswith(".zarr.zip")

    @cached_property
    def folder(self) -> Path:
        return self.root.parent if self._has_videos else super().folder

    def schema(self) -> Schema:
        return structs.replace(self._index.schema, cameras=self._index.schema.cameras | self._videos)

    def partitions(self) -> Sequence[str]:
        return [chunk_of(number) for number in range(0, len(self._index.ends), EPISODES_PER_PARTITION)]

    def episodes(self, partition: str) -> Iterable[Ref]:
        index, is_zip = self._index, self.root.is_file()
        first = int(partition.removeprefix("chunk-")) * EPISODES_PER_PARTITION
        cameras = index.schema.cameras if self.named.cameras is None else self.named.cameras
        depth = list(filter(self.named.wants_depth, index.schema.depth))
        videos = [name for name in self._videos if self.named.cameras is None or name in self.named.cameras]
        above = f"{self.root.name}/" if self._has_videos else ""
        arrays = [array for name, array in index.arrays.items() if name in (*index.schema.columns, *cameras, *depth)]
        state = index.schema.state if self.named.state is None else self.named.state
        action = index.schema.action if self.named.action is None else self.named.action
        misfit = next(filter(None, map(index.misfits.get, (*action, *state, *cameras, *depth))), "")
        rows = min((array.shape[0] for array in arrays), default=0)
        for number, stop in enumerate(index.ends[first : first + EPISODES_PER_PARTITION], first):
            start, fault = index.ends[number - 1] if number else 0, misfit
            if not (0 <= start < stop <= start + MAX_ROWS):
                fault = (
                    f"{self.root / ENDS} gives episode {number} the rows {start} to {stop}; wanted 1 to {MAX_ROWS:,}"
                )
            elif stop > rows:
                fault = fault or f"{self.root}: the arrays have {rows:,} rows; {ENDS} wants {stop:,}"
            if fault:
                yield Ref(str(number), (), fault=fault)
                continue
            files = [self.root.name] if is_zip else [above + key for array in arrays for key in array.keys(start, stop)]
            files += [f"videos/{number}/{name.removeprefix('camera_')}.mp4" for name in videos]
            place: list[Any] = [start, stop, index.scales]
            if index.tasks or index.task_array or depth or videos:
                place += [index.tasks[number] if index.tasks else "", index.task_array]
            if depth or videos:
                place += [{name: index.units[name] for name in depth}, index.schema.fps or self.named.fps]
            yield Ref(str(number), files, place, rows=stop - start)

    @contextmanager
    def open(self, ref: Ref, columns: Sequence[str]) -> Iterator[Episode]:
        (start, stop, scales, *optional), store = ref.place, open_store(self.root)
        rows, (task, task_array) = range(start, stop), optional[:2] or ("", "")
        units, fps = optional[2:] or ({}, None)
        values = {name: read_column(store, name, rows) for name in columns}
        cameras: dict[str, Camera] = {}
        for name, scale in scales.items():
            if self.named.cameras is None or name in self.named.cameras:
                frames, where = Frames(store, name, rows, scale), f"{self.root}: data/{name}"
                cameras[name] = ImageCamera(frames.image, len(rows), where) if scale == IMAGE_FILES else frames
        state = first_of(STATE_NAMES, columns) if self.named.state is None else self.named.state
        never_blank = [*cameras, *(name for name in state if name in values and values[name][0].size > 1)]
        notes = [
            f"chunks of {name} are not stored. Zarr omits chunks of zeros, so they are read as that"
            for name in (*columns, *cameras)
            if store.has_omissions(name, rows, name in never_blank)
        ]
        for name, unit in units.items():
            cameras[name] = DepthCamera(
                Frames(store, name, rows, 1).array, len(rows), f"{self.root}: data/{name}", unit
            )
        for video in (self.folder / file for file in ref.files if file.endswith(".mp4")):
            if not fps:
                raise BadInput(f"{self.root} has no data/timestamp by which to pair its rows with {video}; set `fps`")
            cameras[f"camera_{video.stem}"], repeats = frames_at_rows(video, len(rows), fps)
            if repeats:
                notes.append(f"camera_{video.stem} ends early. As in Diffusion Policy, its last frame is repeated")
        texts = read_column(store, task_array, rows).reshape(len(rows), -1)[:, 0] if task_array else [""] * len(rows)
        yield Episode(values, [text if text.strip() else task for text in texts], cameras, notes=notes)

    def warnings(self) -> Sequence[str]:
        index = self._index
        return [
            *index.warnings,
            *colour_warnings(index.schema.cameras, index.colours if self.named.finds_colours else {}),
        ]

    @cached_property
    def _has_videos(self) -> bool:
        return self.root.name == REAL_ROBOT and (self.root.parent / "videos").is_dir()

    @cached_property
    def _videos(self) -> dict[str, View]:
        numbers = range(min(_EPISODES_ASKED, len(self._index.ends)) if self._has_videos else 0)
        return views_of((video for number in numbers for video in videos_of(self.folder, number).items()), self.cache)

    @cached_property
    def _index(self) -> BufferIndex:
        # The arrays' folders too, since a chunk that comes or goes changes their dates.
        patterns = (".zattrs", "zarr.json", "data/.z*", "data/*", "data/*/.z*", "data/*/zarr.json", "meta/**/*")
        files = [self.root, *sorted(file for pattern in patterns for file in self.root.glob(pattern))]
        side_files = self._side_files()
        try:
            return self.cache.get(
                "index", files + side_files, _LISTING_VERSION, BufferIndex, lambda: read_index(self.root, side_files)
            )
        except BadInput as error:
            raise UsageError(str(error)) from None

    def _side_files(self) -> list[Path]:
        root = Path(os.path.abspath(self.root))
        stems = dict.fromkeys((root.name, root.name.removesuffix(".zip").removesuffix(".zarr")))
        own = [root.with_name(name) for stem in stems for name in own_file_names(stem)] if root.name else []
        folders = (root, root.parent)
        shared = [Path(entry) for folder in folders for entry in list_folder(folder) if is_folder_file(entry.name)]
        return [path for path in own if path.is_file()] + shared
