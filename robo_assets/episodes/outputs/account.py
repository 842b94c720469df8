"""What the user's filters did: each episode that they leave out, with its reason, and the filters that met nothing."""

import json
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import SplitRun
from robo_assets.engine.state.layout import Layout
from robo_assets.episodes.filters import Filters, Objection
from robo_assets.episodes.inventory import inventory, number_steps
from robo_assets.episodes.marks import own_key
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.settings import paths_above
from robo_assets.episodes.transforms.functions import LEFT_OUT

FILTERED = "filtered.jsonl"


class _Account(Struct):
    """Of one partition."""

    lines: list[str] = []
    names: set[str] = set()
    """Of its episodes' names, those that `exclude` or a mark has, or that end in one of those."""
    measures: set[str] = set()


def give_account(
    run: SplitRun, filters: Filters, dropped: Mapping[str, Objection], cache: ListingCache, key: str
) -> None:
    """`dropped` has the copies that are left out, each with its original. `key` stands for the settings and marks."""
    settings = filters.settings
    if settings.marks and not settings.marks.exists():
        run.note(f"`marks` names {settings.marks.name}, which does not exist yet, so no mark applies")
    if not (dropped or filters.are_set or settings.has_transforms):
        return
    lines, names, measures, key = [], set[str](), set[str](), hash_value([key, dropped])
    for partition in sorted(run.partitions, key=natural):
        compute = partial(_account_of, partition, filters, dropped)
        account = cache.get(f"filtered-{partition}", [], [key, run.version(partition)], _Account, compute)
        lines += account.lines
        names |= account.names
        measures |= account.measures
    if lines:
        run.output(FILTERED).write_text("".join(lines), encoding="ascii")
        run.note(f"{FILTERED} lists the {counted(len(lines), 'episodes')} that filters leave out, and why")
    for where, wanted in (("`exclude`", settings.exclude), (settings.marks_file.name, filters.marks)):
        strangers = [name for name in wanted if name not in names]
        if strangers:
            meant = min((name for name in names if name.endswith(f"/{strangers[0]}")), default="")
            run.note(
                f"{where} names {first_few(strangers)}, which no episode here is" + (meant and f"; {meant} is one")
            )
    idle = [name for name in settings.limits if name not in measures]
    if idle:
        run.note(f"`limits` has {first_few(idle)}, which applies to no episode here")


def filter_reasons(folder: Path) -> dict[str, str]:
    """By episode, in `out` or a snapshot."""
    lines = (folder / FILTERED).read_bytes().splitlines() if (folder / FILTERED).is_file() else []
    try:
        return {entry["id"]: entry["reason"] for entry in map(json.loads, lines)}
    except (ValueError, LookupError, TypeError):
        raise UsageError(f"{folder / FILTERED} has been edited, and is no longer a list of episodes") from None


def _account_of(partition: str, filters: Filters, dropped: Mapping[str, Objection]) -> _Account:
    settings, account = filters.settings, _Account()
    wanted = {*settings.exclude, *filters.marks}
    episodes = inventory(Layout(settings.out), partition, number_steps(settings))
    for episode in sorted(episodes, key=lambda episode: natural(episode.id)):
        names = (*paths_above(episode.id), episode.fingerprint, own_key(episode.fingerprint, episode.id))
        account.names.update(name for name in names if not wanted.isdisjoint(_endings(name)))
        account.measures.update(episode.measures)
        objection = dropped.get(episode.id) or episode.objection(filters)
        if episode.filtered.startswith(LEFT_OUT):
            objection = Objection(episode.filtered)
        if objection and not episode.fault:
            line = {"id": episode.id, "fingerprint": episode.fingerprint or None, **objection._asdict()}
            account.lines.append(json.dumps(line) + "\n")
    return account


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
