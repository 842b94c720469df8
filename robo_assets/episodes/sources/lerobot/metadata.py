"""What a LeRobot dataset's `meta/` folder says, for v2.0, v2.1 and v3.0. Nothing here looks at the data itself."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct

from robo_assets.engine.errors import BadInput, UsageError, unknown
from robo_assets.engine.files import lfs_complaint, list_folder, read_text
from robo_assets.episodes.depth import METRES
from robo_assets.episodes.sources.labels import as_record, find_instruction
from robo_assets.episodes.sources.pixels import camera_size, is_picture
from robo_assets.formats.lerobot import is_own_field

MAX_INFO_MIB = 16
MAX_LINE_LENGTH = 1 << 20

_PICTURES = ("video", "image")
_DEPTH_TYPES = r"u?int(16|32|64)|float(16|32|64)"

Index = Annotated[int, Meta(ge=0, lt=2**53)]
T = TypeVar("T")


class DepthForm(Struct, frozen=True):
    """How a camera's depth is stored. All but the unit is for video, in metres, with LeRobot's defaults."""

    unit: float | None = None
    depth_min: float = 0.01
    depth_max: float = 10.0
    shift: float = 3.5
    use_log: bool = True


class DeclaredFeature(Struct):
    dtype: str = ""
    shape: Any = None
    names: Any = None
    info: Any = None
    video_info: Any = None

    @property
    def notes(self) -> dict[str, Any]:
        """What the writer found out about a video."""
        notes = [each for each in (self.video_info, self.info) if isinstance(each, dict)]
        return {key.removeprefix("video."): value for each in notes for key, value in each.items() if value}

    @property
    def sides(self) -> tuple[int, ...] | None:
        """Its shape, if that is one."""
        is_shape = isinstance(self.shape, list) and all(type(side) is int and side > 0 for side in self.shape)
        return tuple(self.shape) if is_shape else None

    @property
    def size(self) -> tuple[int, int] | None:
        """A camera's height and width. The notes were measured; the shape was typed in, channels first or last."""
        height, width, sides = self.notes.get("height"), self.notes.get("width"), self.sides or ()
        if type(height) is int and type(width) is int:
            return height, width
        sides = sides[1:] if len(sides) == 3 and sides[0] <= 4 < sides[2] else sides
        return (sides[0], sides[1]) if len(sides) > 1 else None

    def is_pixel_array(self, key: str) -> bool:
        """A camera whose frames are plain numbers in the table."""
        is_numbers = bool(re.fullmatch(r"u?int(8|16|32|64)|float(16|32|64)", self.dtype))
        return is_numbers and camera_size(key, np.dtype(self.dtype), self.sides or ()) is not None

    def is_depth(self, key: str) -> bool:
        """Images are seldom marked, so their name and their single channel count too."""
        is_flat = len(self.sides or ()) == 2 or 1 in (self.sides or ())
        if "depth" in key.lower() and re.fullmatch(_DEPTH_TYPES, self.dtype):
            return is_flat and is_picture(self.sides or ())
        return "is_depth_map" in self.notes or (self.dtype == "image" and (is_flat or "depth" in key.lower()))

    @property
    def depth_form(self) -> DepthForm | None:
        """None for a video that does not say what its levels stand for."""
        notes: dict[str, Any] = self.info if isinstance(self.info, dict) else {}
        if self.dtype != "video":
            return DepthForm({"m": METRES, "mm": 1}.get(str(notes.get("depth_unit"))))
        if self.notes.get("pix_fmt") != "gray12le":
            return None
        told = {name: notes[f"video.{name}"] for name in DepthForm.__struct_fields__ if f"video.{name}" in notes}
        try:
            return msgspec.convert(told, DepthForm)
        except msgspec.ValidationError:
            return None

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
    features: dict[str, DeclaredFeature] = {}
    robot_type: Any = None
    splits: Any = None

    @property
    def shares_files(self) -> bool:
        """From v3.0 on, one file holds many episodes."""
        return self.codebase_version.startswith("v3")

    @property
    def cameras(self) -> list[str]:
        """The colour ones, as videos or as images in the tables."""
        return [
            key
            for key, feature in self.features.items()
            if (feature.dtype in _PICTURES and not feature.is_depth(key)) or feature.is_pixel_array(key)
        ]

    @property
    def depth(self) -> dict[str, DepthForm]:
        features = {key: feature for key, feature in self.features.items() if feature.is_depth(key)}
        return {key: each.depth_form for key, each in features.items() if each.depth_form and each.size}

    @property
    def videos(self) -> list[str]:
        return [key for key in self.cameras if self.features[key].dtype == "video"]

    @property
    def columns(self) -> list[str]:
        features = self.features.items()
        return [key for key, feature in features if feature.dtype not in _PICTURES and not feature.is_pixel_array(key)]

    def why_no_camera(self, key: str) -> str:
        """For a key that is not among `cameras`."""
        if not self.cameras:
            return "meta/info.json declares no colour camera"
        if key in self.features:
            problem = f"{key!r} is {'a column' if key in self.columns else 'a depth map'}, not a colour camera"
        else:
            problem = unknown("camera", key, self.cameras)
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
    """For v3.0: the rows, then each video."""
    fault: str = ""
    """Why the entry cannot be trusted, which rejects its episode."""
    has_one_task: bool = True
    """Otherwise only its rows can say which comes first: LeRobot lists an episode's tasks in the order of a set."""
    metadata: str = ""
    """A JSON object: its entry's own fields, and what our output keeps of its source."""


class _Line(Struct, gc=False):
    episode_index: Index
    length: int
    tasks: list[str | None] | str | None = None
    source_metadata: str | None = None

    @property
    def is_untold(self) -> bool:
        return not any(task and task.strip() for task in (self.tasks if isinstance(self.tasks, list) else [self.tasks]))

    def listed(self, fields: Mapping[str, Any], spans: tuple[Span, ...] = (), fault: str = "") -> Listed:
        """`fields` are all of its own, among which a converter may have put the instruction."""
        tasks = self.tasks if isinstance(self.tasks, list) else [self.tasks]
        texts = [task for task in tasks if task is not None]
        task, has_one_task = texts[0] if texts else "", len(set(texts)) == 1
        if self.is_untold:
            task = (
                find_instruction({name: value for name, value in fields.items() if name != "source_metadata"}) or task
            )
        return Listed(self.episode_index, self.length, task, spans, fault, has_one_task, self._metadata(fields))

    def _metadata(self, fields: Mapping[str, Any]) -> str:
        own = {name: value for name, value in fields.items() if is_own_field(name) and value is not None}
        kept = as_record(self.source_metadata) if own else {}
        if own.keys() <= kept.keys():
            return self.source_metadata or ""
        if own.get("success") in (0, 1):
            own["success"] = bool(own["success"])
        return msgspec.json.encode({**own, **kept}).decode()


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


def read_episodes(files: Sequence[str], info: Info, cameras: Sequence[str]) -> tuple[list[Listed], dict[str, str]]:
    """Each episode once, by id. Then the lists that were cut short, as a crash leaves the last, each with the cause."""
    episodes: dict[int, Listed] = {}
    cut = {}
    for file in files:
        try:
            for entry in _read_table(file, info, cameras) if info.shares_files else _read_lines_of_episodes(file):
                if episodes.setdefault(entry.id, entry) != entry:
                    name = os.path.basename(file)
                    fault = f"{name} lists episode {entry.id} twice, with different values; wanted once"
                    episodes[entry.id] = msgspec.structs.replace(entry, fault=fault)
        except BadInput as error:
            cut[file] = lfs_complaint(file) or str(error)
            if not (info.shares_files or isinstance(error, _CutShort)):
                raise UsageError(cut[file]) from None
        except FileNotFoundError:
            cut[file] = f"{file} is a link that leads nowhere"
    if cut and not episodes:
        raise UsageError(next(iter(cut.values())))
    return [episodes[number] for number in sorted(episodes)], cut


class _CutShort(BadInput):
    """A file's last line is unfinished."""


def _read_lines_of_episodes(file: str) -> Iterator[Listed]:
    for line, text in _decoded_lines(file, _Line, "episode"):
        yield line.listed(as_record(text))


def read_lines(file: str | Path, shape: type[T], noun: str) -> Iterator[T]:
    """The objects of a JSON Lines file. `BadInput` names the line that is not one."""
    return (value for value, _ in _decoded_lines(file, shape, noun))


def _decoded_lines(file: str | Path, shape: type[T], noun: str) -> Iterator[tuple[T, str]]:
    decoder = msgspec.json.Decoder(shape, strict=False)
    # Bytes that are not UTF-8 get as far as `encode`, where their line is known.
    with open(file, encoding="utf-8-sig", errors="surrogateescape") as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH + 1), ""), 1):
            if len(line.rstrip("\n")) > MAX_LINE_LENGTH:
                raise BadInput(f"{file}, line {number}: too long; wanted at most {MAX_LINE_LENGTH:,} characters")
            try:
                if line.strip():
                    yield decoder.decode(line.encode()), line
            except UnicodeEncodeError:
                raise BadInput(f"{file}, line {number}: not UTF-8 text; save the file as UTF-8") from None
            except (msgspec.DecodeError, RecursionError) as error:
                kind = BadInput if line.endswith(("\n", "}")) else _CutShort
                raise kind(f"{file}, line {number}: {error}; wanted one {noun} as a JSON object") from None


def _read_table(file: str, info: Info, cameras: Sequence[str]) -> Iterator[Listed]:
    from robo_assets.episodes.sources.lerobot.parquet import open_parquet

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
            if group[0] not in names and camera not in (*info.cameras, *info.depth):
                raise UsageError(f"{Path(file).parents[3]}: {info.why_no_camera(camera)}")
        missing = [name for name in required if name not in names]
        if missing:
            raise UsageError(f"{file} has no column {missing[0]!r}; it declares the cameras {_cameras_in(names)}")
        texts = ["tasks", "source_metadata", *filter(is_own_field, names)]
        for batch in table.iter_batches(4096, columns=[*required, *texts], use_threads=False):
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
            return line.listed(row, fault=f"meta/episodes gives {found}; wanted four finite numbers")
        spans.append(span)
    return line.listed(row, tuple(spans))
