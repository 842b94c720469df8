"""Receipts of releases up to 0.2.0 went by raw files, and `videos` had a part that checked the table.

That part becomes a `rows` receipt with the files' hashes in place of digests, which is enough for an episode whose raw
files are gone. Once `rows` has read an episode, `values` finds the receipts that were made of the very same files.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from robo_assets.datasets.droid.settings import DROID_STATE, DroidSettings
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.receipts import Entry, Receipt, Recipe, make_recipe
from robo_assets.engine.step import WHOLE, Part, Upstream
from robo_assets.episodes.rows import CAMERAS_HASHED, Rows, rows_hash
from robo_assets.episodes.sources.lerobot.place import Place

_ROWS_VALUES = {"split": "train"}


def records(ledgers: Mapping[str, Ledger], settings: DroidSettings) -> dict[str, list[Entry | Recipe]]:
    """`videos` comes last, because the others are made from it."""
    old = {step: _old_entries(ledgers[step]) for step in ("annotations", "latents", "videos") if step in ledgers}
    if not any(old.values()):
        return {}
    todays = {**Rows(settings).recipes()[WHOLE], CAMERAS_HASHED: False}
    recipes = {key: _recipe(recipe, todays) for step in old for key, recipe in ledgers[step].recipes.items()}
    rows = {entry.item: _rows(entry, ledgers, recipes) for entry in old["videos"]}
    found = {"rows": [entry for entry in rows.values() if entry]}
    for step, entries in old.items():
        for entry in entries:
            checked = rows.get(entry.item) or ledgers["rows"].entry(entry.item)
            success = all(receipt.facts.get("success", True) for receipt in checked.published)
            # What a rejected episode was given is forgotten, so that today's source tries it again.
            receipts, retired = (
                [_receipt(receipt, ledgers[step], recipes, success) for receipt in each if receipt.part != "rows"]
                for each in (entry.published, entry.retired)
            )
            found.setdefault(step, []).append(replace(entry, receipts=receipts, retired=retired))
    return {step: [*_used(recipes, entries), *entries] for step, entries in found.items() if entries}


def values(step: str, part: Part, upstream: Upstream, actions: Sequence[str]) -> Mapping[str, Any] | None:
    if step == Rows.name:
        return _ROWS_VALUES
    rows = upstream[Rows.name].receipts[WHOLE]
    if "place" not in rows.values:
        return None
    place, hashes = msgspec.convert(rows.values["place"], Place), {file.path: file.hash for file in rows.inputs}
    if part.values.get("numbers") == rows_hash(upstream[Rows.name]):
        table = f"{hashes[place.table]} {place.first_row} {rows.facts.get('success', True)} {list(actions)}"
        return {**part.values, "numbers": table}
    if part.values.get("pictures") not in rows.facts["cameras"].values():
        return None  # A transform has changed it.
    video = place.videos.get(part.values["camera"])
    span = [round(second, 4) for second in video.seconds] if video and video.seconds else None
    pictures = f"{hashes[video.file]} {span}" if video else f"{hashes[place.table]} {place.first_row}"
    return {**part.values, "pictures": pictures}


def _used(recipes: Mapping[str, Recipe], entries: Sequence[Entry]) -> list[Recipe]:
    ids = {receipt.recipe for entry in entries for receipt in entry.receipts + entry.retired}
    return [recipe for recipe in recipes.values() if recipe.id in ids]


def _old_entries(ledger: Ledger) -> list[Entry]:
    return [entry for entry in ledger.entries.values() if any(each.inputs for each in entry.receipts + entry.retired)]


def _rows(videos: Entry, ledgers: Mapping[str, Ledger], recipes: Mapping[str, Recipe]) -> Entry | None:
    parts = {receipt.part: receipt for receipt in videos.published}
    table, earlier = parts.pop("rows", None), ledgers["rows"].entry(videos.item)
    if table is None:
        return None
    cameras = {ledgers["videos"].recipes[receipt.recipe].settings["camera"]: receipt for receipt in parts.values()}
    annotation = ledgers["annotations"].entry(videos.item).published
    text = annotation[0].values["instruction"] if annotation else table.facts.get("task") or table.facts["instruction"]
    facts = {"fingerprint": "", "is_still": True, "instructions": [[table.facts["rows"], text]]}
    stored = next(iter(earlier.published), Receipt(WHOLE, "", facts=facts))
    recipe = recipes[table.recipe]
    shared = ("rows", "success", "group") if recipe.settings["group_by"] else ("rows", "success")
    facts = stored.facts | {key: table.facts[key] for key in shared}
    facts["cameras"] = {name: _pictures(receipt) for name, receipt in cameras.items()}
    facts["hash"] = _numbers(table, table.facts["success"])
    files = [table.inputs[0], *(receipt.inputs[0] for receipt in cameras.values()), *table.inputs[1:]]
    receipt = Receipt(WHOLE, recipe.id, list(dict.fromkeys(files)), _ROWS_VALUES, stored.outputs, facts)
    return Entry(videos.item, "built", "", [receipt], earlier.retired, earlier.claims)


def _recipe(old: Recipe, of_rows: Mapping[str, Any]) -> Recipe:
    new = {key: value for key, value in old.settings.items() if (key, value) != ("decode_all_frames", False)}
    if new.pop("camera", None):
        new |= {"flip": None, "swap_colours": None}
    if new.get("state_columns") == list(DROID_STATE):
        new["state_columns"] = None
    return make_recipe(old.version, {**of_rows, **new} if "group_by" in new else new, old.notice)


def _receipt(old: Receipt, ledger: Ledger, recipes: Mapping[str, Recipe], success: bool) -> Receipt:
    if not old.inputs:
        return old
    if old.part == WHOLE:
        new = {"instruction": old.values["instruction"], "rows": [0, old.values["rows"]]}
        new["numbers"] = _numbers(old, success)
    else:
        new = {key: old.values[key] for key in ("fps", "frames") if key in old.values}
        new |= {"camera": ledger.recipes[old.recipe].settings["camera"], "pictures": _pictures(old)}
        new |= {"rows": [0, old.values["frames"]], "swap_colours": False, "flip": "none"}
    return replace(old, recipe=recipes[old.recipe].id, inputs=[], values=new)


def _pictures(old: Receipt) -> str:
    return f"{old.inputs[0].hash} {old.values.get('seconds', old.values.get('first_row'))}"


def _numbers(old: Receipt, success: bool) -> str:
    return f"{old.inputs[0].hash} {old.values['first_row']} {success} {old.values.get('actions', [])}"
