"""What the user's filters did: each episode that they leave out, with its reason, and the filters that met nothing."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from robo_assets.engine.errors import UsageError, counted, first_few
from robo_assets.engine.splitter import SplitRun
from robo_assets.engine.state.layout import Layout
from robo_assets.episodes.filters import Filters, Objection
from robo_assets.episodes.inventory import EpisodeStatus, inventory, number_steps
from robo_assets.episodes.marks import own_key
from robo_assets.episodes.outputs.output_episode import natural
from robo_assets.episodes.settings import EpisodeSettings, paths_above
from robo_assets.episodes.transforms.functions import LEFT_OUT

FILTERED = "filtered.jsonl"


def give_account(run: SplitRun, filters: Filters, dropped: Mapping[str, Objection]) -> None:
    """`dropped` has the copies that are left out, each with its original."""
    settings = filters.settings
    if settings.marks and not settings.marks.exists():
        run.note(f"`marks` names {settings.marks.name}, which does not exist yet, so no mark applies")
    if not (dropped or filters.are_set or settings.has_transforms):
        return
    lines, names, measures = [], set[str](), set[str]()
    for episode in _everything(run, settings):
        names.update((*paths_above(episode.id), episode.fingerprint, own_key(episode.fingerprint, episode.id)))
        measures.update(episode.measures)
        objection = dropped.get(episode.id) or episode.objection(filters)
        if episode.filtered.startswith(LEFT_OUT):
            objection = Objection(episode.filtered)
        if objection and not episode.fault:
            line = {"id": episode.id, "fingerprint": episode.fingerprint or None, **objection._asdict()}
            lines.append(json.dumps(line) + "\n")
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


def _everything(run: SplitRun, settings: EpisodeSettings) -> Iterator[EpisodeStatus]:
    layout, steps = Layout(settings.out), number_steps(settings)
    for partition in sorted(run.partitions, key=natural):
        yield from sorted(inventory(layout, partition, steps), key=lambda episode: natural(episode.id))
