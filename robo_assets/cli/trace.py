"""`trace`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument

from robo_assets.cli import arguments, terminal
from robo_assets.cli.terminal import Exit
from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.maintenance import trace as maintenance
from robo_assets.engine.maintenance.snapshots.store import read_record
from robo_assets.engine.planning.inputs import locate
from robo_assets.engine.planning.last_splits import built_url
from robo_assets.engine.remote.mirror import url_of
from robo_assets.engine.splitter import SPLITS_STEP
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.receipts import ABSENT
from robo_assets.project import find_settings_file, load_project


def trace(
    file: Annotated[Path, Argument(metavar="FILE", help="A file that a build wrote.")],
    config: arguments.Config = None,
) -> int:
    """Show the raw files, settings and versions that made an output file."""
    if file.is_dir():
        raise UsageError(f"{file} is a folder; wanted one file")
    layout, relative = Layout.around(file)
    found = maintenance.trace(layout, relative)
    terminal.say(str(layout.out / relative), "bold")
    record = read_record(layout.out) if layout.is_snapshot else None
    raw = record.raw if record else built_url(layout) or str(_raw_folder(layout.out, config))
    lines = [("snapshot", f"{layout.out.name}, id {record.id}")] if record else []
    for label, text in (*lines, *_lines(found, raw)):
        terminal.say(f"  {label:<9}{text}")
    if not found.pack and (not file.is_file() or hash_file(file) != found.output.hash):
        remedy = f"run `verify --snapshot {layout.out.name}`" if record else "run `verify`, then `build`"
        terminal.warn(f"this file has changed since it was written; {remedy}", terminal.out)
    return Exit.DONE


def _raw_folder(out: Path, config: Path | None) -> Path:
    """Receipts name inputs relative to `raw`, so only a settings file can say where the raw data is."""
    file = config or find_settings_file()
    datasets = load_project(file).datasets.values() if file else ()
    return next((each.settings.raw for each in datasets if each.layout.out.resolve() == out.resolve()), Path("<raw>"))


def _lines(found: maintenance.Trace, raw: str) -> Iterator[tuple[str, str]]:
    receipt, recipe = found.receipt, found.recipe
    yield "file", f"{found.output.size:,} bytes, hash {found.output.hash}"
    if found.pack:
        yield "stored", f"inside <out>/{found.pack}"
    yield "step", f"{found.ledger.kind}/{found.ledger.step}" + (f", for {receipt.part}" if receipt.part else "")
    if found.ledger.step == SPLITS_STEP:
        yield "input", "every item that is built"
    else:
        yield "item", f"{found.item}, in partition {found.ledger.partition}"
    if receipt.adopted:
        yield "adopted", "something else wrote it; it was checked against the following"
    for each in receipt.inputs:
        state = "absent" if each.size == ABSENT else f"{each.size:,} bytes, hash {each.hash}"
        file = locate(raw, each.path)
        yield "input", f"{url_of(file) or file} ({state})"
    for path, digest in receipt.uses.items():
        yield "input", f"<out>/{path} (hash {digest})"
    for label, values in (("value", receipt.values), ("setting", recipe.settings if recipe else {})):
        for key, value in values.items():
            yield label, f"{key} = {json.dumps(value, ensure_ascii=False)}"
    model = receipt.facts.get("model")
    if model:
        yield "model", model
    if recipe is not None:
        yield "version", f"step version {recipe.version}, robo_assets {recipe.release}"
        if recipe.notice:
            yield "notice", recipe.notice
