"""What a LeRobot dataset's `meta/` folder says, for v2.0, v2.1 and v3.0. Nothing here looks at the data itself."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Struct

from robo_assets.engine.errors import BadInput, UsageError, unknown
from robo_assets.engine.files import lfs_complaint, list_folder, read_text

MAX_INFO_MIB = 16
MAX_LINE_LENGTH = 1 << 20

Index = Annotated[int, Meta(ge=0, lt=2**53)]
T = TypeVar("T")


class Feature(Struct):
    dtype: str = ""
    shape: Any = None
    info: Any = None
    video_info: Any = None

    @property
    def is_depth(self) -> bool:
        notes = [each for each in (self.info, self.video_info) if isinstance(each, dict)]
        return any(each.get("video.is_depth_map") or each.get("is_depth_map") for each in notes)

    @property
    def width(self) -> int | None:
        """How many values it holds, if it is declared as a vector."""
        is_vector = isinstance(self.shape, list) and len(self.shape) == 1 and isinstance(self.shape[0], int)
        return self.shape[0] if is_vector else None


class Info(Struct):
    """`meta/info.json`. Its totals are often stale, so they are not read."""

    codebase_version: str
    fps: Annotated[float, Meta(ge=0.01, le=10_000)]
    chunks_size: Annotated[int, Meta(gt=0)] = 1000
    data_path: str | None = None
    video_path: str | None = None
    features: dict[str, Feature] = {}

    @property
    def shares_files(self) -> bool:
        """From v3.0 on, one file holds many episodes."""
        return self.codebase_version.startswith("v3")

    @property
    def cameras(self) -> list[str]:
        """The colour videos."""
        return [key for key, feature in self.features.items() if feature.dtype == "video" and not feature.is_depth]

    @property
    def columns(self) -> list[str]:
        return [key for key, feature in self.features.items() if feature.dtype not in ("video", "image")]

    @property
    def vectors(self) -> list[str]:
        """The columns that hold a number, or a flat list of them."""
        numeric = ("float", "int", "uint", "bool")
        return [key for key, feature in self.features.items() if feature.width and feature.dtype.startswith(numeric)]

    @property
    def actions(self) -> list[str]:
        return [key for key in self.vectors if key.partition(".")[0] in ("action", "actions")]

    def width_of(self, columns: Sequence[str]) -> int | None:
        """How many numbers the columns are declared to hold together, if each is declared as a vector."""
        widths = [self.features.get(column, Feature()).width for column in columns]
        return None if None in widths else sum(filter(None, widths))

    def why_no_camera(self, key: str | None = None) -> str:
        """For a key that is not among `cameras`. With none, why there are no cameras at all."""
        images = [name for name, feature in self.features.items() if feature.dtype == "image"]
        stored = f"its cameras {images} are images inside the Parquet files, and only MP4 video is read"
        if not self.cameras:
            return stored if images else "meta/info.json declares no colour camera"
        if key in self.features:
            is_depth = self.features[key].is_depth
            kind = "a depth map" if is_depth else "stored as images in Parquet" if key in images else "a column"
            problem = f"{key!r} is {kind}, not a colour video"
        else:
            problem = unknown("camera", key or "", self.cameras)
        return f"{problem}. Set `cameras` to some of {self.cameras}"


class Span(Struct, array_like=True, frozen=True, gc=False):
    """An episode's stretch of a shared file: dataset-wide rows, or seconds. The end is excluded."""

    chunk: Index
    file: Index
    start: float
    end: float


class Listed(Struct, array_like=True, frozen=True, gc=False):
    """One episode's entry in the metadata."""

    id: int
    length: int
    task: str
    spans: tuple[Span, ...] = ()
    """For v3.0: the rows, then each camera."""
    fault: str = ""
    """Why the entry cannot be trusted, which rejects its episode."""
    has_one_task: bool = True
    """Otherwise only its rows can say which comes first: LeRobot lists an episode's tasks in the order of a set."""


class _Line(Struct, gc=False):
    episode_index: Index
    length: int
    tasks: list[str | None] | str | None = None

    def listed(self, spans: tuple[Span, ...] = (), fault: str = "") -> Listed:
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        texts = [task for task in tasks if task is not None]
        return Listed(self.episode_index, self.length, texts[0] if texts else "", spans, fault, len(set(texts)) == 1)


def read_info(raw: Path) -> Info:
    path = raw / "meta" / "info.json"
    if not path.is_file():
        raise UsageError(f"{raw} has no episodes: looked for meta/info.json, which the root of a LeRobot dataset has")
    try:
        info = msgspec.convert(json.loads(read_text(path, MAX_INFO_MIB)), Info, strict=False)
    except BadInput as error:
        raise UsageError(str(error)) from None
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        raise UsageError(f"{path} is not a LeRobot info file: {error}") from None
    if not info.codebase_version.startswith(("v2", "v3")):
        raise UsageError(f"{path} has codebase_version {info.codebase_version!r}; wanted v2.0, v2.1 or v3.0")
    return info


def episode_lists(raw: Path, info: Info) -> list[str]:
    """The files that list the episodes."""
    if info.shares_files:
        pattern = "meta/episodes/chunk-*/file-*.parquet"
        chunks = list_folder(raw / "meta" / "episodes")
        files = [file.path for chunk in chunks for file in list_folder(chunk.path) if file.name.endswith(".parquet")]
    else:
        pattern = "meta/episodes.jsonl"
        files = [str(raw / pattern)] if (raw / pattern).is_file() else []
    if not files:
        raise UsageError(
            f"{raw} has no episodes: looked for {pattern}, where LeRobot {info.codebase_version} lists them"
        )
    return files


def read_episodes(files: Sequence[str], info: Info, cameras: Sequence[str]) -> list[Listed]:
    """Each episode once, by id."""
    episodes: dict[int, Listed] = {}
    for file in files:
        for entry in _read_list(file, info, cameras):
            if episodes.setdefault(entry.id, entry) != entry:
                fault = f"{os.path.basename(file)} lists episode {entry.id} twice, with different values; wanted once"
                episodes[entry.id] = msgspec.structs.replace(entry, fault=fault)
    return [episodes[number] for number in sorted(episodes)]


def _read_list(file: str, info: Info, cameras: Sequence[str]) -> Iterator[Listed]:
    try:
        if info.shares_files:
            yield from _read_table(file, info, cameras)
        else:
            yield from (line.listed() for line in read_lines(file, _Line, "episode"))
    except BadInput as error:
        raise UsageError(lfs_complaint(file) or str(error)) from None


def read_lines(file: str | Path, shape: type[T], noun: str) -> Iterator[T]:
    """The objects of a JSON Lines file. `BadInput` names the line that is not one."""
    decoder = msgspec.json.Decoder(shape, strict=False)
    # Bytes that are not UTF-8 get as far as `encode`, where their line is known.
    with open(file, encoding="utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE_LENGTH:
                raise BadInput(f"{file}, line {number}: too long; wanted at most {MAX_LINE_LENGTH:,} characters")
            try:
                if line.strip():
                    yield decoder.decode(line.encode())
            except UnicodeEncodeError:
                raise BadInput(f"{file}, line {number}: not UTF-8 text; save the file as UTF-8") from None
            except (msgspec.DecodeError, RecursionError) as error:
                raise BadInput(f"{file}, line {number}: {error}; wanted one {noun} as a JSON object") from None


def _read_table(file: str, info: Info, cameras: Sequence[str]) -> Iterator[Listed]:
    from robo_assets.datasets.droid.parquet import open_parquet

    groups = [("data/chunk_index", "data/file_index", "dataset_from_index", "dataset_to_index")]
    for camera in cameras:
        prefix = f"videos/{camera}/"
        groups.append(
            (f"{prefix}chunk_index", f"{prefix}file_index", f"{prefix}from_timestamp", f"{prefix}to_timestamp")
        )
    required = ["episode_index", "length", *(name for group in groups for name in group)]
    with open_parquet(Path(file)) as table:
        names = table.schema_arrow.names
        for camera, group in zip(cameras, groups[1:], strict=True):
            if group[0] not in names and camera not in info.cameras:
                raise UsageError(f"{Path(file).parents[3]}: {info.why_no_camera(camera)}")
        if missing := [name for name in required if name not in names]:
            raise UsageError(f"{file} has no column {missing[0]!r}; it declares the cameras {_cameras_in(names)}")
        for batch in table.iter_batches(4096, columns=[*required, "tasks"], use_threads=False):
            yield from (_listed_row(file, row, groups) for row in batch.to_pylist())


def _cameras_in(columns: Sequence[str]) -> list[str]:
    return [name.split("/")[1] for name in columns if name.startswith("videos/") and name.endswith("/file_index")]


def _listed_row(file: str, row: dict[str, Any], groups: Sequence[Sequence[str]]) -> Listed:
    try:
        line = msgspec.convert(row, _Line, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{file}, episode {row['episode_index']}: {error}") from None
    spans = []
    for names in groups:
        values = [row[name] for name in names]
        try:
            span = msgspec.convert(values, Span, strict=False)
        except msgspec.ValidationError:
            span = None
        if span is None or not (abs(span.start) < 2**53 and abs(span.end) < 2**53):
            found = dict(zip(names, values, strict=True))
            return line.listed(fault=f"meta/episodes gives {found}; wanted four finite numbers")
        spans.append(span)
    return line.listed(tuple(spans))
