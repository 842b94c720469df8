"""The two files that GR00T wants on top of LeRobot's."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from robo_assets.engine.errors import UsageError
from robo_assets.episodes.outputs.lerobot.features import Features
from robo_assets.episodes.outputs.statistics import Arrays, as_lists
from robo_assets.episodes.record import Feature
from robo_assets.episodes.settings import EpisodeSettings, Groot
from robo_assets.formats.lerobot import USUAL_COLUMNS


def modality(features: Features, settings: EpisodeSettings) -> tuple[dict[str, Any], list[str]]:
    """The groups that the settings give, or else the source's, or else one for each column. Then those lost."""
    schema, groot, found = features.schema, settings.groot or Groot(), {}
    for noun, parts, asked in (("state", schema.state, groot.state), ("action", schema.action, groot.action)):
        carried = {} if asked else _carried_groups(features, noun, parts, settings.has_transforms)
        found[noun] = carried or _groups(features, noun, parts, asked)
    found["video"] = _carried_keys(schema.modality.get("video", {}), "observation.images.", features.cameras)
    named = [entry["original_key"] for entry in found["video"].values()]
    for key in features.cameras:
        if key not in named:
            found["video"].setdefault(key.removeprefix("observation.images."), {"original_key": key})
    columns = features.carried | {"task_index": "task_index"}
    found["annotation"] = _carried_keys(schema.modality.get("annotation", {}), "annotation.", columns)
    found["annotation"] = found["annotation"] or {"human.task_description": {"original_key": "task_index"}}
    told = (noun for noun in schema.modality if not getattr(groot, noun, None))
    return found, [
        f"{noun}.{name}" for noun in told for name in schema.modality[noun] if name not in found.get(noun, ())
    ]


def _carried_keys(entries: Mapping[str, Any], prefix: str, sources: Mapping[str, str]) -> dict[str, Any]:
    """The entries whose camera or column is in the output, under its name there."""
    keys, carried = {source: key for key, source in sources.items()}, {}
    for name, entry in entries.items():
        source = str(entry.get("original_key") or prefix + name)
        if source in keys:
            carried[name] = entry if keys[source] == source else entry | {"original_key": keys[source]}
    return carried


def _carried_groups(features: Features, noun: str, parts: tuple[str, ...], is_edited: bool) -> dict[str, Any]:
    """After transforms, what else a group said of its numbers, such as their range, may no longer be true."""
    schema, carried = features.schema, {}
    for name, group in schema.modality.get(noun, {}).items():
        column = group["original_key"]
        keys = [
            key
            for key, own in features.sources.items()
            if column in own or (column not in schema.columns and own == parts)
        ]
        for key in keys[-1:] if noun == "action" else keys[:1]:
            start = _start_of(group, schema.labels(features.sources[key]))
            if start is not None:
                own = (
                    {}
                    if is_edited
                    else {label: group[label] for label in group if label not in ("names", "original_key")}
                )
                own |= {"start": start, "end": start + group["end"] - group["start"]}
                carried[name] = own if key == USUAL_COLUMNS[noun] else own | {"original_key": key}
    return carried


def _start_of(group: Mapping[str, Any], labels: list[str]) -> int | None:
    """Its dimensions are found by their names, so it follows them when they are chosen or put in another order."""
    start, names = group["start"], group["names"]
    wanted = names[start : group["end"]]
    places = (place for place in (start, *range(len(labels))) if labels[place : place + len(wanted)] == wanted)
    is_renamed = len(labels) == len(names) and all(
        new == old or new not in names for new, old in zip(labels, names, strict=True)
    )
    return next(places, start if is_renamed else None)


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
