"""What was done to the recordings, in sentences for the card.

Settings are quoted only by name from a list, since the others hold paths, episodes' ids and the other splits' groups.
"""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from robo_assets.engine.errors import counted
from robo_assets.engine.state.layout import Layout
from robo_assets.episodes.inventory import recorded_episodes
from robo_assets.episodes.outputs.account import filter_reasons
from robo_assets.episodes.transforms.functions import LEFT_OUT
from robo_assets.export.job import ExportJob

_QUOTED = (
    *("fps", "rate", "frame_step", "cameras", "depth", "state_columns", "action_columns", "other_columns", "rename"),
    *("size", "fit", "crop", "flip", "swap_colours", "codec", "max_age_ms", "on_gap", "trim_idle"),
    *("trim_margin_seconds", "limits", "drop_duplicates", "successful_only", "min_frames", "max_frames"),
)


# For those that change what the action is, which its shape does not show.
_MEANINGS = {
    "next_state": ". The actions are not recorded commands: each is a later state, by default the next row's",
    "delta": ". The actions are relative to the state of their row",
}


def edits_of(job: ExportJob, defaults: Mapping[str, Any]) -> list[str]:
    settings = job.snapshot.record.settings
    lines = list(_of_settings(settings, defaults, "all episodes"))
    for own in settings.get("inputs", {}).values():
        lines += _of_settings(own, {"depth": False, "on_gap": "reject"}, "some of the sources")
    return [*dict.fromkeys(lines), *_of_episodes(job)]


def _of_settings(settings: Mapping[str, Any], defaults: Mapping[str, Any], scope: str) -> Iterator[str]:
    for transform in settings.get("transforms", ()):
        yield f"Transform of {scope}: {_call(transform)}"
    for name in _QUOTED:
        if settings.get(name) not in (None, {}, defaults.get(name)):
            yield f"Setting for {scope}: {name} = {json.dumps(settings[name], ensure_ascii=False)}"


def _call(transform: Mapping[str, Any]) -> str:
    """Of a user's own function, only the name and the numbers: its file and its texts may be local paths."""
    place, _, name = transform["use"].rpartition(":")
    arguments = [
        f"{key}={json.dumps(value, ensure_ascii=False) if not place or _is_numeric(value) else '...'}"
        for key, value in transform.items()
        if key != "use"
    ]
    return f"{name}({', '.join(arguments)})" + (", a function of the publisher's" if place else _MEANINGS.get(name, ""))


def _is_numeric(value: Any) -> bool:
    return all(map(_is_numeric, value)) if isinstance(value, list) else isinstance(value, int | float)


def _of_episodes(job: ExportJob) -> Sequence[str]:
    """Marks are not among the settings, so this goes by what became of each episode."""
    exported = {episode["id"]: episode for episode in job.episodes}
    step = job.snapshot.record.settings.get("frame_step", 1)
    edited, filtered = Counter[str](), filter_reasons(job.snapshot.folder)
    unusable = Counter[str]()
    for status in recorded_episodes(Layout(job.snapshot.folder)):
        if (status.fault or status.filtered) and status.id not in filtered:
            # A fault names a local file.
            unusable["unreadable" if status.fault else status.filtered] += 1
        if status.id in exported:
            episode = exported[status.id]
            edited["trimmed"] += episode["frames"] < len(range(0, status.rows, step))
            edited["with a corrected instruction"] += episode["instruction"] not in status.instructions
    # A transform's own reason may hold anything.
    reasons = [*filtered.values(), *unusable.elements()]
    left_out = Counter("by a transform" if why.startswith(LEFT_OUT) else why.replace("`", "") for why in reasons)
    return [
        *(f"{counted(count, 'episodes')} {what}" for what, count in edited.items() if count),
        *(f"{counted(count, 'episodes')} left out before splitting: {why}" for why, count in sorted(left_out.items())),
    ]
