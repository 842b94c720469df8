"""Finds each listed episode's files in a LeRobot folder. It lists folders, and opens no video."""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput, UsageError, counted
from robo_assets.engine.files import confined, list_folder
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.episodes.record import MAX_ROWS
from robo_assets.episodes.source import EPISODES_PER_PARTITION, EXTRA_FRAMES_ADVICE, chunk_of
from robo_assets.episodes.sources.lerobot.metadata import Info, Listed, episode_lists, read_episodes
from robo_assets.episodes.sources.lerobot.place import Place, Video
from robo_assets.episodes.sources.lerobot.spans import settle_spans

V2_TABLES = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEOS = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_TABLES = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEOS = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?)d)?\}")

PathOf = Callable[[Listed], str]


class EpisodeListing:
    """One look at a LeRobot folder. What it has listed once, it remembers."""

    def __init__(
        self,
        raw: Path,
        info: Info,
        cameras: Sequence[str],
        cache: ListingCache,
        allow_extra: bool,
        depth: Sequence[str] = (),
    ) -> None:
        self.raw, self.info, self._allow_extra = raw, info, allow_extra
        for camera in cameras:
            if camera in info.features and camera not in info.cameras:
                raise UsageError(f"{raw}: {info.why_no_camera(camera)}")
        self._images = [camera for camera in cameras if camera in info.cameras and camera not in info.videos]
        self._depth = {camera: info.depth[camera] for camera in depth}
        self._images += [camera for camera in depth if info.features[camera].dtype != "video"]
        arrays = (camera for camera in self._images if info.features[camera].dtype != "image")
        self._arrays = {camera: list(info.features[camera].sides or ()) for camera in arrays}
        self.cameras = videos = [camera for camera in (*cameras, *depth) if camera not in self._images]
        """Those that are videos."""
        self._folders: dict[str, frozenset[str]] = {}
        self._layout_warnings: dict[str, str] = {}
        files = episode_lists(raw, info)

        def read() -> tuple[list[Listed], dict[str, str]]:
            listed, cut = read_episodes(files, info, videos)
            return settle_spans(listed, videos, info.fps), cut

        shape: Any = tuple[list[Listed], dict[str, str]]
        self._listed, self.cut_lists = cache.get("episodes", files, [3, videos, info.fps], shape, read)
        tasks = "meta/tasks.parquet" if info.shares_files else "meta/tasks.jsonl"
        self._task_table = tasks if self._exists(tasks) else None
        self._table_of, *self._video_of = (self._locate(camera) for camera in (None, *range(len(videos))))

    @cached_property
    def partitions(self) -> dict[str, list[Listed]]:
        self._require_data()
        chunks: dict[int, list[Listed]] = {}
        for entry in self._listed:
            chunks.setdefault(entry.id // EPISODES_PER_PARTITION, []).append(entry)
        return {chunk_of(entries[0].id): entries for entries in chunks.values()}

    def has_videos(self, camera: str) -> bool:
        return any(self._found(self._video_of[self.cameras.index(camera)]))

    def tables(self) -> Iterator[Path]:
        return self._files(self._table_of)

    def files_of(self, camera: str) -> Iterator[Path]:
        """Its videos, or the tables that hold its images."""
        return self._files(self._video_of[self.cameras.index(camera)]) if camera in self.cameras else self.tables()

    def _files(self, path_of: PathOf) -> Iterator[Path]:
        """Those that are there, each once."""
        seen: set[str] = set()
        for file in (path_of(entry) for entry in self._listed if not entry.fault):
            if file not in seen and self._exists(file):
                seen.add(file)
                yield self.raw / file

    def place(self, entry: Listed) -> Place:
        if entry.fault:
            return Place(entry.id, entry.length, self.info.fps, "", fault=entry.fault)
        videos, spans, drops = {}, entry.spans, self._allow_extra
        for number, camera in enumerate(self.cameras):
            # A v3.0 span shows whether there are extra frames. A v2.x video may always have some.
            if spans:
                span = spans[1 + number]
                has_extra = drops and (span.end - span.start) * self.info.fps > entry.length + 0.5
                videos[camera] = Video(self._video_of[number](entry), has_extra, [span.start, span.end])
            else:
                videos[camera] = Video(self._video_of[number](entry), drops)
        return Place(
            entry.id,
            entry.length,
            self.info.fps,
            self._table_of(entry),
            int(entry.spans[0].start) if entry.spans else None,
            videos,
            self._images,
            entry.task,
            None if entry.has_one_task else self._task_table,
            entry.metadata,
            self._fault(entry, videos),
            self._arrays,
            depth=self._depth,
        )

    def is_absent(self, place: Place) -> bool:
        """Whether it is listed soundly, and none of its files is there."""
        if not place.table or self._exists(place.table):
            return False
        return not any(self._exists(video.file) for video in place.videos.values())

    def warnings(self) -> list[str]:
        warnings = list(self._layout_warnings.values())
        unlisted = None if self.info.shares_files else self._unlisted_tables()
        if unlisted:
            warnings.append(
                f"meta/episodes.jsonl does not list {counted(len(unlisted), 'episode files')}, "
                f"such as {min(unlisted)}; what it does not list is not built"
            )
        return warnings

    def _fault(self, entry: Listed, videos: dict[str, Video]) -> str:
        if not 0 < entry.length <= MAX_ROWS:
            return f"meta/ gives episode {entry.id} the length {entry.length}; wanted 1 to {MAX_ROWS:,}"
        if not entry.spans:
            return ""
        rows = entry.spans[0]
        if rows.end - rows.start != entry.length:
            return (
                f"meta/episodes gives episode {entry.id} the offsets {rows.start:.0f} to {rows.end:.0f}, "
                f"{rows.end - rows.start:.0f} rows; wanted its length, {entry.length}"
            )
        for camera, video in videos.items():
            # The frames are counted when they are read. This only stops a span that cannot be close.
            start, end = video.seconds or (0, 0)
            frames = (end - start) * self.info.fps
            if (frames <= 0 or abs(frames - entry.length) > 0.5 + entry.length / 100) and not video.drops_extra:
                return (
                    f"meta/episodes gives episode {entry.id} {start:.3f} s to {end:.3f} s of {camera}, "
                    f"{frames:.0f} frames; wanted its length, {entry.length}"
                    + (EXTRA_FRAMES_ADVICE if frames > entry.length else "")
                )
        return ""

    def _require_data(self) -> None:
        if not self._listed:
            raise UsageError(f"{self.raw} has no episodes: the episode list under meta/ is empty")
        if all(self.is_absent(self.place(entry)) for entry in self._listed):
            raise UsageError(
                f"{self.raw} has no episodes: meta/ lists {len(self._listed):,}, but none of their files is there; "
                f"looked for {' and '.join(self.place(self._listed[0]).files[:2])}, and so on"
            )
        for camera in self.cameras:
            if camera not in self.info.features and not self.has_videos(camera):
                raise UsageError(f"{self.raw}: {self.info.why_no_camera(camera)}")

    def _locate(self, camera: int | None) -> PathOf:
        """Follows the template in info.json, unless LeRobot's standard layout finds more of the files."""
        if camera is None:
            key, declared, standard = "data_path", self.info.data_path, (V2_TABLES, V3_TABLES)[self.info.shares_files]
        else:
            key, declared, standard = "video_path", self.info.video_path, (V2_VIDEOS, V3_VIDEOS)[self.info.shares_files]
        usual = self._compile(standard, camera)
        if usual is None:
            raise UsageError(f"`cameras` names {self.cameras[camera or 0]!r}, which cannot be the name of a folder")
        if declared in (None, standard):
            return usual
        own = self._compile(declared, camera)
        if own and sum(self._found(own)) >= sum(self._found(usual)):
            return own
        self._layout_warnings[key] = (
            f"{key} in meta/info.json ({declared!r}) does not lead to the files; using the standard layout, {standard}"
        )
        return usual

    def _compile(self, template: str, camera: int | None) -> PathOf | None:
        """None for a template with other fields than LeRobot's, or one that leads out of the folder."""
        names = ("chunk_index", "file_index") if self.info.shares_files else ("episode_chunk", "episode_index")
        if camera is not None:
            template = template.replace("{video_key}", self.cameras[camera])
        try:
            template = confined(template, "meta/info.json")
        except BadInput:
            return None
        plain = _FIELD.sub("", template)
        if "{" in plain or "}" in plain or any(name not in names for name, _ in _FIELD.findall(template)):
            return None
        fill = _FIELD.sub(lambda field: f"{{{names.index(field[1])}:{field[2] or ''}d}}", template).format
        chunk_size, span = self.info.chunks_size, 0 if camera is None else 1 + camera
        if self.info.shares_files:
            return lambda entry: fill(entry.spans[span].chunk, entry.spans[span].file)
        return lambda entry: fill(entry.id // chunk_size, entry.id)

    def _found(self, path_of: PathOf) -> Iterator[bool]:
        return (self._exists(path_of(entry)) for entry in self._listed if not entry.fault)

    def _exists(self, path: str) -> bool:
        folder, _, name = path.rpartition("/")
        return name in self._names_in(folder)

    def _names_in(self, folder: str) -> frozenset[str]:
        if folder not in self._folders:
            self._folders[folder] = frozenset([entry.name for entry in list_folder(f"{self.raw}/{folder}")])
        return self._folders[folder]

    def _stored_tables(self) -> set[str]:
        folders = [f"data/{name}" for name in self._names_in("data")]
        return {
            f"{folder}/{name}" for folder in folders for name in self._names_in(folder) if name.endswith(".parquet")
        }

    def _unlisted_tables(self) -> set[str]:
        return self._stored_tables().difference(map(self._table_of, self._listed))
