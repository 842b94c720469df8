"""The dataset that was last built in a folder, as the table of settings that would build it again."""

import os
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from robo_assets.engine.planning.last_splits import SUMMARY, built_url, splits_ledger
from robo_assets.engine.planning.origin import recorded_paths
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.kept_settings import KeptSettings, read_kept_settings
from robo_assets.engine.state.layout import Layout
from robo_assets.project.kinds import dataset_class


def kept_with(out: Path) -> KeptSettings | None:
    """Its name is empty if nothing says it, and it lacks `raw` if it is too old to say."""
    kept = read_kept_settings(out) or _from_ledger(Layout(out))
    if kept is None:
        return None
    then = Path(kept.settings.get("out", out))
    if then != out:
        kept.settings = {key: _moved_along(value, then, out) for key, value in kept.settings.items()}
    kept.settings["out"] = str(out)
    kept.name = kept.name if then.name == out.name else ""
    return kept


def _moved_along(value: Any, then: Path, now: Path) -> Any:
    """A project that was moved or copied whole has its files where they were from `out`."""
    if isinstance(value, list):
        return [_moved_along(each, then, now) for each in value]
    if isinstance(value, dict):
        return {key: _moved_along(each, then, now) for key, each in value.items()}
    if not (isinstance(value, str) and value.startswith("/")):
        return value
    if ".py:" in value:
        file, _, function = value.rpartition(":")
        return f"{_moved_along(file, then, now)}:{function}"
    beside = os.path.normpath(now / os.path.relpath(value, then))
    return beside if os.path.exists(beside) else value


def _from_ledger(layout: Layout) -> KeptSettings | None:
    """For a folder of a release that kept none, the splits' recipe has all that shapes the dataset."""
    ledger = splits_ledger(layout)
    entries = [ledger.entry(SUMMARY), *ledger.entries.values()]
    receipts = (each for entry in entries for each in (*entry.receipts, *entry.retired[::-1]) if not each.is_foreign)
    if (receipt := next(receipts, None)) is None:
        return None
    kind = ledger.header.kind
    settings = {"kind": kind}
    fields = dataset_class(kind).settings_model.model_fields
    for key, value in ledger.recipes[receipt.recipe].settings.items():
        if key in fields and value != to_jsonable_python(fields[key].get_default(call_default_factory=True)):
            settings[key] = value
    if paths := recorded_paths(layout):
        out, raw = paths
        settings |= {"out": out, "raw": url_of(raw) or built_url(layout) or raw}
    return KeptSettings("", settings)
