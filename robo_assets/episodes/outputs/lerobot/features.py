"""What a source's columns and cameras are called in a LeRobot dataset, and how `info.json` declares them."""

import json
from typing import Any

import numpy as np

from robo_assets.engine.errors import UsageError
from robo_assets.episodes.edits import renamed
from robo_assets.episodes.language import EVENTS, PERSISTENT
from robo_assets.episodes.record import Episode, Feature, Schema
from robo_assets.episodes.settings import EpisodeSettings

INFO = "meta/info.json"
FOLDERS = ("", "train/", "val/", "test/")
"""Where in `out` a split's dataset may be."""
NUMBERING = {"timestamp": Feature("float32")} | dict.fromkeys(
    ("frame_index", "episode_index", "index", "task_index"), Feature("int64")
)
_RESERVED = (*NUMBERING, "task")
_AXES = ["height", "width", "channels"]
_TEXT = ("string", "language")


class Features:
    def __init__(self, schema: Schema, settings: EpisodeSettings) -> None:
        self.schema, self.rate = schema, settings.output_rate(schema)
        self.fps = int(self.rate) if self.rate.denominator == 1 else float(self.rate)
        is_own = schema.has_lerobot_names
        wholes = (
            ("observation.state", schema.state, settings.state_columns),
            ("action", schema.action, settings.action_columns),
        )
        joins = {name: parts for name, parts, asked in wholes if parts and (not is_own or asked not in (None, (name,)))}
        joined = {part for parts in joins.values() for part in parts}
        self._roles = {name: meaning.role for name, meaning in schema.meanings.items() if meaning.role}
        # LeRobot 2.1 has neither subtasks nor messages, so there they stay text.
        self._own_forms = ("task", "subtask", "language") if settings.output == "lerobot" else ("task",)
        carried = [(self._carried_name(name, joins), name) for name in schema.columns if is_own or name not in joined]
        prefix = "" if is_own else "observation.images."
        cameras = [(prefix + _dotted(name), name) for name in schema.cameras]
        depth = [(prefix + _dotted(name), name) for name in schema.depth]
        final = renamed([*joins, *(default for default, _ in carried + cameras + depth)], settings.rename, _RESERVED)
        if bad := [name for name in final.values() if "/" in name or not name.strip(".") or not name.isprintable()]:
            raise UsageError(f"LeRobot cannot have a column or camera called {bad[0]!r}; change it in `rename`")
        self.joins = {final[name]: parts for name, parts in joins.items()}
        self.carried = {final[default]: name for default, name in carried}
        self.sources = self.joins | {key: (name,) for key, name in self.carried.items()}
        """The source's columns behind each of the output's."""
        self.cameras = {final[default]: name for default, name in cameras}
        self.sizes = {key: settings.frame_size(name, schema.cameras[name]) for key, name in self.cameras.items()}
        self.depth = {final[default]: name for default, name in depth}
        self.depth_sizes = {key: settings.frame_size(name, schema.depth[name]) for key, name in self.depth.items()}
        self.columns = {key: self._joined(parts) for key, parts in self.joins.items()}
        self.columns |= {key: _storable(schema, name) for key, name in self.carried.items()} | NUMBERING
        roles = {key: self._roles.get(name) for key, name in self.carried.items()}
        self.lookups = {key: role for key, role in roles.items() if role in self._own_forms and role != "language"}
        """The columns whose texts are stored as numbers, each with its table: "task" or "subtask"."""
        self.messages = [key for key in (PERSISTENT, EVENTS) if roles.get(key) == "language"]
        self.columns |= dict.fromkeys(self.lookups, Feature("int64")) | dict.fromkeys(
            self.messages, Feature("language")
        )
        # GR00T takes the statistics of every float column, and fails on one of two dimensions.
        self.for_groot = [key for key, each in self.columns.items() if settings.groot and "float" in each.dtype]
        for key in self.for_groot:
            if len(self.columns[key].shape) > 1:
                self.columns[key] = Feature(self.columns[key].dtype, (self.columns[key].width,))
        self.numeric = {key: feature for key, feature in self.columns.items() if feature.dtype not in _TEXT}

    def values(self, episode: Episode) -> dict[str, np.ndarray]:
        """All but the numbering."""
        values = {key: episode.joined(parts) for key, parts in self.joins.items()}
        for key, name in self.carried.items():
            column, dtype = episode.columns[name], self.columns[key].dtype
            if column.dtype != object:
                values[key] = column.astype(dtype, copy=False).reshape(len(column), *self.columns[key].shape)
            elif column.size == len(column):
                values[key] = column.ravel()
            else:
                values[key] = np.array([json.dumps(row) for row in column.tolist()], object)
        return values

    def declared(self, codecs: dict[str, str]) -> dict[str, Any]:
        """`features` in `info.json`."""
        declared: dict[str, Any] = {}
        for key, (height, width) in self.sizes.items():
            video = {"height": height, "width": width, "codec": codecs[key], "pix_fmt": "yuv420p"}
            video |= {"is_depth_map": False, "fps": self.fps, "channels": 3}
            info = {f"video.{name}": value for name, value in video.items()} | {"has_audio": False}
            declared[key] = {"dtype": "video", "shape": [height, width, 3], "names": _AXES, "info": info}
        # As video, LeRobot's depth has 12 bits and no holes.
        for key, size in self.depth_sizes.items():
            info = {"is_depth_map": True, "depth_unit": "mm"}
            declared[key] = {"dtype": "image", "shape": [*size, 1], "names": _AXES, "info": info}
        columns = self.columns.items()
        return declared | {
            key: {"dtype": at.dtype, "shape": at.shape or (1,), "names": at.names} for key, at in columns
        }

    @property
    def outline(self) -> dict[str, object]:
        """What episodes must agree in to share a dataset."""
        return {
            "fps": self.fps,
            **self.sizes,
            **self.depth_sizes,
            **{key: (at.dtype, at.shape) for key, at in self.columns.items()},
        }

    def _carried_name(self, name: str, joins: dict[str, tuple[str, ...]]) -> str:
        role = self._roles.get(name)
        if role == "subtask" and role in self._own_forms:
            return "subtask_index"
        if role == "language" and role not in self._own_forms:
            return f"source.{name}"
        # Policies would take any other `observation*` as an input, and any other `action*` as an output.
        is_taken_up = not self.schema.has_lerobot_names and name.startswith(("observation", "action"))
        return ("source." if is_taken_up or name in (*joins, *_RESERVED) else "") + _dotted(name)

    def _joined(self, parts: tuple[str, ...]) -> Feature:
        names = self.schema.labels(parts)
        return Feature("float32", (len(names),), names)


def _dotted(name: str) -> str:
    """A bag's topics begin with a slash."""
    return name.lstrip("/").replace("/", ".")


def _storable(schema: Schema, column: str) -> Feature:
    feature = schema.columns[column]
    names = feature.names or (schema.names_of(column) if len(feature.shape) == 1 else None)
    if feature.dtype == "string":
        return Feature("string")
    return Feature("float32" if feature.dtype == "float16" else feature.dtype, feature.shape, names)
