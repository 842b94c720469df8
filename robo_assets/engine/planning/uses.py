"""The earlier outputs that a part is made from, and receipts that were written before its step named them."""

from typing import Any

from msgspec.structs import replace

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.planning.decisions import Decision
from robo_assets.engine.state.receipts import Entry, Receipt, as_stored
from robo_assets.engine.step import Part, Upstream


def used_outputs(part: Part, upstream: Upstream) -> dict[str, str]:
    """The hash of each file in `part.uses`."""
    if not part.uses:
        return {}
    hashes = {path: digest for built in upstream.values() for path, digest in built.hashes().items()}
    try:
        return {path: hashes[path] for path in part.uses}
    except KeyError as path:
        raise RunFailed(f"`uses` names {path}; wanted one of the item's earlier outputs, {list(hashes)}") from None


def tracking_uses(entry: Entry, decision: Decision) -> Entry:
    """Receipts from before `uses` count as current, so they learn what they used before that is replaced."""
    receipts = []
    for receipt in entry.receipts:
        part = decision.parts.get(receipt.part)
        if part and part.uses and not receipt.uses and receipt.values == values_then(receipt, part, decision):
            receipt = replace(receipt, uses=used_outputs(part, decision.upstream), values=as_stored(part.values))
        receipts.append(receipt)
    return replace(entry, receipts=receipts)


def values_then(receipt: Receipt, part: Part, decision: Decision) -> dict[str, Any]:
    """What the receipt should hold. Before `uses`, a step could only copy a fact of the earlier one into `values`."""
    earlier = (each for built in decision.upstream.values() for each in built.receipts.values())
    facts = (
        {key: value for each in earlier for key, value in each.facts.items()} if part.uses and not receipt.uses else {}
    )
    return {key: facts[key] for key in receipt.values if key in facts} | as_stored(part.values)
