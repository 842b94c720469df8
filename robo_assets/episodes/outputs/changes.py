"""For `diff`: what people did to the episodes between two builds, beyond changing a setting.

A snapshot does not hold the marks, so they are told from what became of each episode.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from robo_assets.engine.dataset import Edit
from robo_assets.engine.own_code import CODE
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions
from robo_assets.episodes.filters import MARKED, is_objection
from robo_assets.episodes.inventory import recorded_episodes
from robo_assets.episodes.outputs.account import filter_reasons
from robo_assets.episodes.rows import EXCLUDED
from robo_assets.episodes.transforms.step import Transforms

_TRIMMING = {"frame_step", "trim_idle", "trim_margin_seconds"}


class _Build:
    def __init__(self, folder: Path) -> None:
        table = pq.read_table(Layout(folder).manifest)
        rows = table.select(["id", "frames", "instruction"]).to_pylist() if len(table) else []
        self.listed = {row["id"]: row for row in rows}
        self.recorded = {status.id: status for status in recorded_episodes(Layout(folder))}
        self.reasons = filter_reasons(folder)


@no_collections()
def edits_between(before: Path, after: Path, settings: Mapping[str, tuple[Any, Any]]) -> list[Edit]:
    """`settings` has those that differ, each with both values."""
    old_code, new_code = _code_hashes(before), _code_hashes(after)
    rewritten = sorted(name for name, code in new_code.items() if old_code.get(name, code) != code)
    old, new = _Build(before), _Build(after)
    episodes = defaultdict[tuple[str, str], list[str]](list)
    for name in old.listed | new.listed:
        for what, text in _edits_of(name, old, new, settings):
            episodes[what, text].append(name)
    return [
        *(Edit("transform", f"the code of {name} changed") for name in rewritten),
        *(Edit(what, text, names) for (what, text), names in sorted(episodes.items(), reverse=True)),
    ]


def _edits_of(name: str, old: _Build, new: _Build, settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if name not in new.listed:
        if name in new.reasons:
            yield "mark" if new.reasons[name] == MARKED else "filter", new.reasons[name]
    elif name not in old.listed:
        reason = old.reasons.get(name, "")
        if reason == MARKED:
            yield "mark", f"no longer {MARKED}"
        elif is_objection(reason) and reason != EXCLUDED and "limits" not in settings:
            yield "mark", f"kept in review, although {reason}"
    elif name in old.recorded and name in new.recorded:
        then, now = old.recorded[name], new.recorded[name]
        was, is_now = old.listed[name], new.listed[name]
        is_trimmed = was["frames"] != is_now["frames"] and then.rows == now.rows
        if is_trimmed and _TRIMMING.isdisjoint(settings):
            yield "mark", "trimmed differently"
        by_setting = {text for table in settings.get("instructions", ()) for text in table.values()}
        texts = {was["instruction"], is_now["instruction"]}
        is_corrected = len(texts) > 1 and not texts <= {*now.instructions, *by_setting}
        if is_corrected and then.instructions == now.instructions:
            yield "mark", "instruction corrected"


def _code_hashes(folder: Path) -> dict[str, set[str]]:
    """Of each of the user's functions that made the published files."""
    layout, hashes = Layout(folder), defaultdict[str, set[str]](set)
    for partition in recorded_partitions(layout, Transforms.name):
        ledger = Ledger(layout, Transforms.name, partition)
        for receipt in (each for entry in ledger.entries.values() for each in entry.published):
            for function in (*ledger.recipes[receipt.recipe].settings["transforms"], *receipt.values["inputs"]):
                if CODE in function:
                    hashes[function["use"]].add(function[CODE])
    return hashes
