"""The two files that GR00T wants on top of LeRobot 2.1."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from robo_assets.engine.errors import UsageError
from robo_assets.episodes.outputs.lerobot.features import Features
from robo_assets.episodes.outputs.statistics import Arrays, as_lists
from robo_assets.episodes.record import Feature
from robo_assets.episodes.settings import Groot


def modality(features: Features, groot: Groot) -> dict[str, Any]:
    schema, cameras = features.schema, {key.removeprefix("observation.images."): key for key in features.cameras}
    return {
        "state": _groups(features, "state", schema.state, groot.state),
        "action": _groups(features, "action", schema.action, groot.action),
        "video": {name: {"original_key": key} for name, key in cameras.items()},
        "annotation": {"human.task_description": {"original_key": "task_index"}},
    }


def flat_statistics(features: Features, statistics: Mapping[str, Arrays]) -> dict[str, Any]:
    """Its older loader slices every entry, so there is no `count` and no camera."""
    labels = ("mean", "std", "min", "max", "q01", "q99")
    found: dict[str, Any] = {key: as_lists(statistics[key], labels) for key in features.for_groot}
    return found | {"__fingerprints__": {key: _fingerprint(key, features.columns[key]) for key in found}}


def _fingerprint(key: str, feature: Feature) -> str:
    """GR00T computes a feature's statistics anew, from all rows in memory, unless it finds this."""
    declared = {"feature": key, "dtype": feature.dtype, "shape": feature.shape or (1,)}
    text = json.dumps(declared, sort_keys=True, separators=(",", ":"))
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _groups(
    features: Features, noun: str, parts: tuple[str, ...], asked: Mapping[str, tuple[int, int]]
) -> dict[str, Any]:
    joins = [key for key, joined in features.joins.items() if joined == parts]
    own = {name: key for key, name in features.carried.items()}
    groups, start = {}, 0
    for part in parts:
        end = start + features.schema.columns[part].width
        key = joins[-(noun == "action")] if joins else own[part]
        # GR00T splits its keys at dots.
        name = part.removeprefix("observation.").removeprefix(f"{noun}.").replace("/", "_").replace(".", "_")
        groups[name], start = {"start": start, "end": end, "original_key": key}, end if joins else 0
    if not asked:
        return groups
    if len(keys := {str(group["original_key"]) for group in groups.values()}) != 1:
        raise UsageError(f"`groot.{noun}` needs the {noun} as one column; set `{noun}_columns`")
    width = features.columns[key := keys.pop()].width
    for name, (start, end) in asked.items():
        if not 0 <= start < end <= width:
            raise UsageError(f"`groot.{noun}.{name}` is [{start}, {end}]; wanted a range within 0 to {width}")
    return {name: {"start": start, "end": end, "original_key": key} for name, (start, end) in asked.items()}
