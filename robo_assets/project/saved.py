"""The dataset that was last built in a folder, as the table of settings that would build it again."""

import os
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from robo_assets.engine.planning.last_splits import SUMMARY, built_url, splits_ledger
from robo_assets.engine.planning.origin import recorded_paths
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.saved_settings import SavedSettings, read_saved_settings
from robo_assets.project.kinds import dataset_class


def saved_with(out: Path) -> SavedSettings | None:
    """Its name is empty if nothing says it, and it lacks `raw` if it is too old to say."""
    saved = read_saved_settings(out) or _from_ledger(Layout(out))
    if saved is None:
        return None
    then = Path(saved.settings.get("out", out))
    if then != out:
        saved.settings = {key: _moved_along(value, then, out) for key, value in saved.settings.items()}
    saved.settings["out"] = str(out)
    saved.name = saved.name if then.name == out.name else ""
    return saved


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


def _from_ledger(layout: Layout) -> SavedSettings | None:
    """For a folder of a release that kept none, the splits' recipe has all that shapes the dataset."""
    ledger = splits_ledger(layout)
    entries = [ledger.entry(SUMMARY), *ledger.entries.values()]
    receipts = (each for entry in entries for each in (*entry.receipts, *entry.retired[::-1]) if not each.is_foreign)
    receipt = next(receipts, None)
    if receipt is None:
        return None
    kind = ledger.header.kind
    settings = {"kind": kind}
    fields = dataset_class(kind).settings_model.model_fields
    for key, value in ledger.recipes[receipt.recipe].settings.items():
        if key in fields and value != to_jsonable_python(fields[key].get_default(call_default_factory=True)):
            settings[key] = value
    paths = recorded_paths(layout)
    if paths:
        out, raw = paths
        settings |= {"out": out, "raw": url_of(raw) or built_url(layout) or raw}
    return SavedSettings("", settings)
