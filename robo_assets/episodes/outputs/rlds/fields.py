"""What a source's columns, cameras and metadata are called in an RLDS record, and how they are stored there."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import printable
from robo_assets.episodes.edits import renamed
from robo_assets.episodes.record import Episode, Feature, Schema
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.formats.tfds import EPISODE_METADATA, SOURCE_METADATA, STEPS, Leaf, Legend

_STATE, _ACTION, _INSTRUCTION = "observation/state", "action", "language_instruction"
_PLACES = ("is_first", "is_last")
"""Always made anew, since trimming and thinning move them."""
_USUAL = {"reward": "float32", "discount": "float32", "is_terminal": "bool"}
_SCALARS = {bool: "bool", int: "int64", float: "float32", str: "string"}


class Fields:
    """Names are paths from `steps`."""

    def __init__(self, schema: Schema, settings: EpisodeSettings) -> None:
        self.schema, self._fps = schema, float(settings.output_rate(schema))
        self._wholes = {_STATE: schema.state, _ACTION: schema.action}
        joins = {name: parts for name, parts in self._wholes.items() if parts}
        cameras = [(_camera_name(name, schema), name) for name in schema.cameras]
        depth = [(_camera_name(name, schema), name) for name in schema.depth]
        made = [*joins, _INSTRUCTION, *(default for default, _ in cameras + depth)]
        # Loaders that were written for the source, as openpi's is for DROID, ask for the parts of its state.
        asked = {part for part in schema.state if len(schema.state) > 1 and part.startswith("observation/")}
        dropped = {*schema.state, *schema.action, *_PLACES} - asked
        carried = [(_column_name(name, schema, made), name) for name in schema.columns if name not in dropped]
        final = renamed([*made, *(default for default, _ in carried)], settings.rename, _PLACES)
        for name in final.values():
            if "" in name.split("/") or not name.isprintable():
                raise UsageError(f"RLDS cannot have a field called {name!r}; change it in `rename`")
            inner = next(
                (other for other in (*final.values(), *_PLACES) if other != name and _clash(other, name)), None
            )
            if inner:
                raise UsageError(f"RLDS cannot have both {name!r} and {inner!r}; change one in `rename`")
        self._final = final
        self.joins = {final[name]: parts for name, parts in joins.items()}
        self.carried = {final[default]: name for default, name in carried}
        self.cameras = {final[default]: name for default, name in cameras}
        self.depth = {final[default]: name for default, name in depth}
        self.spare = {STEPS + key for key, name in self.carried.items() if name in asked}
        """The paths that merged datasets need not share."""
        self.filled = [name for name in _USUAL if not any(_clash(name, taken) for taken in final.values())]
        leaves = {key: Leaf("float32", (schema.width(parts),)) for key, parts in self.joins.items()}
        leaves |= {key: _leaf(schema.columns[name]) for key, name in self.carried.items()}
        for key, name in self.cameras.items():
            size = settings.frame_size(name, schema.cameras[name])
            leaves[key] = Leaf("uint8", (*size, 3), "jpeg")
        for key, name in self.depth.items():
            leaves[key] = Leaf("uint16", (*settings.frame_size(name, schema.depth[name]), 1), "png")
        leaves |= {name: Leaf(_USUAL.get(name, "bool")) for name in (*_PLACES, *self.filled)}
        self.leaves = {STEPS + name: leaf for name, leaf in (leaves | {final[_INSTRUCTION]: Leaf("string")}).items()}

    def lists(self, name: str, episode: Episode, images: Mapping[str, Path]) -> dict[str, np.ndarray | Path]:
        """The record of the episode `name`, whose cameras are in the files `images`."""
        is_last = np.arange(len(episode)) == len(episode) - 1
        usual = {"reward": np.zeros(len(episode)), "discount": np.ones(len(episode)), "is_terminal": is_last}
        steps = {"is_first": is_last[::-1], "is_last": is_last} | {key: usual[key] for key in self.filled}
        steps |= {key: episode.joined(parts) for key, parts in self.joins.items()}
        steps |= {key: episode.columns[column] for key, column in self.carried.items()}
        steps[self._final[_INSTRUCTION]] = np.array(episode.instructions, object)
        lists: dict[str, np.ndarray | Path] = {
            STEPS + key: images[camera] for key, camera in (self.cameras | self.depth).items()
        }
        lists |= {STEPS + key: self.leaves[STEPS + key].stored(values) for key, values in steps.items()}
        for path, (leaf, value) in metadata_fields(name, episode.metadata).items():
            lists[path] = leaf.stored(np.array([value], object if leaf.dtype == "string" else None))
        return lists

    def legend(self) -> Legend:
        schema, columns = self.schema, {key: (name,) for key, name in self.carried.items()} | self.joins
        state, action = (((self._final[name],) if parts else ()) for name, parts in self._wholes.items())
        return Legend(
            self._fps,
            state,
            action,
            self._final[_INSTRUCTION],
            (*(name for name in _PLACES if name not in schema.columns), *self.filled),
            {key: schema.labels(parts) for key, parts in columns.items() if all(map(schema.names_of, parts))},
            schema.delta_actions,
            schema.robot_type,
            next((key for key, name in self.carried.items() if name == schema.clock), None),
            schema.known_kinds(columns),
        )


def metadata_fields(name: str, metadata: Mapping[str, Any]) -> dict[str, tuple[Leaf, Any]]:
    """Scalars only, since dlimp repeats each for every step. One of them holds all the metadata, as JSON."""
    values = {"file_path": name, **metadata, "source_id": name, SOURCE_METADATA: json.dumps(metadata)}
    return {
        EPISODE_METADATA + key: (Leaf(_SCALARS[type(value)]), printable(value) if type(value) is str else value)
        for key, value in values.items()
        if type(value) in _SCALARS and key and "/" not in key and (type(value) is not int or abs(value) < 2**63)
    }


def _camera_name(name: str, schema: Schema) -> str:
    own = name.removeprefix("observation.").removeprefix("images.") if schema.has_lerobot_names else name
    return f"observation/{own.lstrip('/').replace('/', '_')}"


def _column_name(name: str, schema: Schema, made: Iterable[str]) -> str:
    default = name.replace("observation.", "observation/", 1) if schema.has_lerobot_names else name.lstrip("/")
    return f"source/{name.lstrip('/')}" if any(_clash(default, taken) for taken in made) else default


def _clash(one: str, other: str) -> bool:
    """A name is a value or a group, and never both."""
    return f"{one}/".startswith(f"{other}/") or other.startswith(f"{one}/")


def _leaf(feature: Feature) -> Leaf:
    # A plain list of floats is float32, which would cut a clock's seconds since 1970 to minutes.
    encoding = "bytes" if feature.dtype == "float64" else "none"
    return Leaf("float32" if feature.dtype == "float16" else feature.dtype, feature.shape, encoding)
