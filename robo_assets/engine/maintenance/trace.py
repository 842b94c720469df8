"""How a published file was made. It needs no raw data and no settings."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from robo_assets.engine.errors import UsageError, environment_errors
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, all_recorded, recorded_steps
from robo_assets.engine.state.packs import Packs
from robo_assets.engine.state.receipts import Header, Output, Receipt, Recipe


@dataclass(frozen=True)
class Trace:
    ledger: Header
    item: str
    output: Output
    receipt: Receipt
    """Its inputs are relative to `raw`, unless absolute."""
    recipe: Recipe | None
    pack: str | None
    """The file that holds its bytes, if it has none of its own."""


@environment_errors()
def trace(layout: Layout, relative: str) -> Trace:
    # Most ledgers can be ruled out without being parsed, by the file's name as JSON spells it.
    name = msgspec.json.encode(Path(relative).name)[1:-1] if relative.isascii() else b""
    for step, partition in all_recorded(layout):
        if name not in layout.ledger(step, partition).read_bytes():
            continue
        ledger = Ledger(layout, step, partition)
        for entry in ledger.entries.values():
            for receipt in entry.receipts:
                for output in receipt.outputs:
                    if output.path == relative:
                        traced = _with_raw_files(layout, partition, entry.item, receipt)
                        recipe = ledger.recipes.get(receipt.recipe)
                        pack = next((each.output.path for each in Packs(layout).listing(output)), None)
                        return Trace(ledger.header, entry.item, output, traced, recipe, pack)
    raise UsageError(f"no build in {layout.out} has written {relative}")


def _with_raw_files(layout: Layout, partition: str, item: str, receipt: Receipt) -> Receipt:
    """A part that goes by what an earlier step found names no file itself, so it gets those of its item."""
    if receipt.inputs or receipt.uses:
        return receipt
    entries = (Ledger(layout, step, partition).entry(item) for step in recorded_steps(layout))
    files = (file for entry in entries for each in entry.published for file in each.inputs)
    return msgspec.structs.replace(receipt, inputs=list(dict.fromkeys(files)))
