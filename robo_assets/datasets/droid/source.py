"""Finds each listed episode's files in a LeRobot folder. It lists folders, and opens no video."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from robo_assets.datasets.droid.metadata import Listed, episode_lists, read_episodes, read_info
from robo_assets.datasets.droid.spans import settle_spans
from robo_assets.engine.errors import BadInput, UsageError, counted, first_few, unknown
from robo_assets.engine.files import confined, list_folder
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Item

EPISODES_PER_PARTITION = 1000

V2_TABLES = "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet"
V2_VIDEOS = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
V3_TABLES = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
V3_VIDEOS = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_FIELD = re.compile(r"\{(\w+)(?::(0?\d?)d)?\}")

PathOf = Callable[[Listed], str]


class Episode(Struct, frozen=True, gc=False):
    """All that a step needs to read one episode."""

    listed: Listed
    table: str
    videos: list[str]
    fps: float
    state_width: int | None
    task_table: str | None = None
    """The file to look its rows' `task_index` up in, if its entry does not name exactly one task."""
    actions: tuple[str, ...] = ()
    """The columns that the dataset declares as actions."""

    @property
    def first_row(self) -> int | None:
        """Its first row's dataset-wide `index`, if it shares its table."""
        return int(self.listed.spans[0].start) if self.listed.spans else None

    def seconds(self, camera: int) -> tuple[float, float] | None:
        """Its stretch of a camera's video, if it shares that."""
        if not self.listed.spans:
            return None
        span = self.listed.spans[1 + camera]
        return span.start, span.end


class LeRobotSource:
    """One look at a LeRobot folder. What it has listed once, it remembers."""

    def __init__(self, raw: Path, cameras: Sequence[str], state_columns: Sequence[str], cache: ListingCache) -> None:
        self.raw, self.cameras = raw, cameras
        self.info = read_info(raw)
        for camera in cameras:
            if camera in self.info.features and camera not in self.info.cameras:
                raise UsageError(f"{raw}: {self.info.why_no_camera(camera)}")
        self._actions = tuple(self.info.actions)
        self._state_width = self.info.width_of(state_columns)
        self._folders: dict[str, frozenset[str]] = {}
        self._layout_warnings: dict[str, str] = {}
        files = episode_lists(raw, self.info)
        self._listed = cache.get(
            "episodes",
            files,
            [cameras, self.info.fps],
            list[Listed],
            lambda: settle_spans(read_episodes(files, self.info, cameras), cameras, self.info.fps),
        )
        tasks = "meta/tasks.parquet" if self.info.shares_files else "meta/tasks.jsonl"
        self._task_table = tasks if self._exists(tasks) else None
        self._table_of, *self._video_of = (self._locate(camera) for camera in (None, *range(len(cameras))))

    @cached_property
    def partitions(self) -> dict[str, list[Listed]]:
        self._require_data()
        chunks: dict[int, list[Listed]] = {}
        for entry in self._listed:
            chunks.setdefault(entry.id // EPISODES_PER_PARTITION, []).append(entry)
        return {f"chunk-{number:03d}": entries for number, entries in chunks.items()}

    def items(self, partition: str) -> list[Item[Episode]]:
        return [self._item(entry) for entry in self.partitions.get(partition, ())]

    def has_videos(self, camera: int) -> bool:
        return any(self._found(self._video_of[camera]))

    def require_columns(self, names: Sequence[str], setting: str) -> None:
        """`UsageError` for a name that info.json does not declare, unless the first readable table has it anyway."""
        if missing := [name for name in names if name not in self.info.columns]:
            known = list(dict.fromkeys([*self.info.columns, *self._stored_columns()]))
            for name in missing:
                if known and name not in known:
                    problem = unknown("column", name, known)
                    raise UsageError(f"{self.raw}: {problem}. Set `{setting}` from among {first_few(known, 40)}")

    def _stored_columns(self) -> list[str]:
        from robo_assets.datasets.droid.parquet import open_parquet

        for table in filter(self._exists, (self._table_of(entry) for entry in self._listed if not entry.fault)):
            with suppress(BadInput, FileNotFoundError), open_parquet(self.raw / table) as file:
                return list(file.schema_arrow.names)
        return []

    def warnings(self) -> list[str]:
        warnings = list(self._layout_warnings.values())
        if not self.info.shares_files and (unlisted := self._unlisted_tables()):
            warnings.append(
                f"meta/episodes.jsonl does not list {counted(len(unlisted), 'episode files')}, "
                f"such as {min(unlisted)}; what it does not list is not built"
            )
        return warnings

    def _item(self, entry: Listed) -> Item[Episode]:
        if entry.fault:
            return Item(str(entry.id), Episode(entry, "", [], self.info.fps, None))
        table, videos = self._table_of(entry), [video_of(entry) for video_of in self._video_of]
        absent = not self._exists(table) and not any(map(self._exists, videos))
        tasks = None if entry.has_one_task else self._task_table
        episode = Episode(entry, table, videos, self.info.fps, self._state_width, tasks, self._actions)
        return Item(str(entry.id), episode, entry.length, absent)

    def _require_data(self) -> None:
        if not self._listed:
            raise UsageError(f"{self.raw} has no episodes: the episode list under meta/ is empty")
        if all(self._item(entry).absent for entry in self._listed):
            first = self._item(self._listed[0]).source
            raise UsageError(
                f"{self.raw} has no episodes: meta/ lists {len(self._listed):,}, but none of their files is there; "
                f"looked for {first.table} and {first.videos[0]}, and so on"
            )
        for number, camera in enumerate(self.cameras):
            if camera not in self.info.features and not self.has_videos(number):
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

    def _unlisted_tables(self) -> set[str]:
        folders = [f"data/{name}" for name in self._names_in("data")]
        found = {
            f"{folder}/{name}" for folder in folders for name in self._names_in(folder) if name.endswith(".parquet")
        }
        return found.difference(map(self._table_of, self._listed))
