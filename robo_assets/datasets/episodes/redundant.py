"""The recordings that the splits will leave out as copies, found from the ledgers before any of them is encoded."""

from collections.abc import Mapping, Sequence
from functools import partial

from msgspec import Struct

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, no_collections, recorded_partitions
from robo_assets.engine.state.receipts import ABSENT
from robo_assets.episodes.copies import Candidate, Copies, candidates
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.inventory import NUMBER_STEPS, built_episodes
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.rows import Rows


class _Copy(Struct):
    partition: str
    item: str
    reason: str
    needs: list[str]
    """The raw files of its original, while that is still to be encoded."""


def redundant_items(
    layout: Layout, steps: Sequence[str], filters: Filters, cache: ListingCache
) -> dict[str, dict[str, str]]:
    """By partition, each with the reason. The ledgers are read only if one has changed."""
    partitions = sorted(recorded_partitions(layout, Rows.name), key=natural)
    files = [layout.ledger(step, partition) for partition in partitions for step in steps]
    key = [filters.settings.model_dump_json(), repr(filters.marks)]
    copies = cache.get("copies", files, key, list[_Copy], partial(_find_copies, layout, steps, partitions, filters))
    found: dict[str, dict[str, str]] = {}
    for copy in copies:
        if all((filters.settings.raw / path).exists() for path in copy.needs):
            found.setdefault(copy.partition, {})[copy.item] = copy.reason
    return found


@no_collections()
def _find_copies(layout: Layout, steps: Sequence[str], partitions: Sequence[str], filters: Filters) -> list[_Copy]:
    episodes: list[Candidate] = []
    recordings: dict[str, tuple[str, str]] = {}
    needs: dict[str, list[str]] = {}
    for partition in partitions:
        ledgers = {step: Ledger(layout, step, partition) for step in steps}
        for item in sorted(ledgers[Rows.name].entries, key=natural):
            for episode in _wanted_episodes(ledgers, item, filters):
                episodes.append(episode)
                recordings[episode.id] = partition, item
                if ledgers[steps[-1]].entry(item).outcome != "built":
                    inputs = ledgers[Rows.name].entry(item).receipts[0].inputs
                    needs[episode.id] = [file.path for file in inputs if file.size != ABSENT]
    left_out = Copies(episodes).left_out(filters.settings.drop_duplicates)
    # A recording that transforms cut into several episodes is encoded unless all of them are left out.
    staying = {recording for name, recording in recordings.items() if name not in left_out}
    return [
        _Copy(*recordings[name], objection.reason, needs.get(str(objection.value), []))
        for name, objection in left_out.items()
        if recordings[name] not in staying
    ]


def _wanted_episodes(ledgers: Mapping[str, Ledger], item: str, filters: Filters) -> list[Candidate]:
    """None of a recording that is rejected, or that the filters cannot judge yet."""
    for step, ledger in ledgers.items():
        outcome = ledger.entry(item).outcome
        if outcome == "rejected" or (step in NUMBER_STEPS and outcome != "built"):
            return []
    wanted = (episode for episode in built_episodes(ledgers, item) if not filters.objection(episode))
    return list(candidates(wanted, filters.settings))
