"""Renders the card and publishes it."""

import json
from base64 import b64encode
from dataclasses import replace
from functools import partial
from pathlib import Path

from robo_assets import __version__
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import UsageError, counted, environment_errors
from robo_assets.engine.files import sync
from robo_assets.engine.planning.last_splits import last_splits
from robo_assets.engine.planning.reports import SplitsReport
from robo_assets.engine.splitter import SPLITS_PARTITION, SPLITS_STEP
from robo_assets.engine.state.layout import CARD_FILE as CARD_FILE
from robo_assets.engine.state.partition_lock import PartitionLock
from robo_assets.engine.state.receipts import FORMAT
from robo_assets.engine.workers.manager import Workers
from robo_assets.pages.card import units
from robo_assets.pages.card.recorded import RejectGroups
from robo_assets.pages.card.split_sizes import split_colour

# The ledger has no receipt for the card, so its first line says whose it is.
_OPENING = b"<!doctype html><!-- A robo_assets dataset card. Each build writes it anew. -->\n"
_ENDING = b"</html>"


@environment_errors()
def ensure_card(dataset: AnyDataset, workers: Workers, splits: SplitsReport) -> Path:
    """Writes the card unless a whole one stands that is as new as the splits."""
    card, ledger = dataset.layout.out / CARD_FILE, dataset.layout.ledger(SPLITS_STEP, SPLITS_PARTITION)
    is_new = not splits.rebuilt and card.exists() and card.stat().st_mtime_ns >= ledger.stat().st_mtime_ns
    return card if is_new and card.read_bytes().endswith(_ENDING) else write_card(dataset, workers)


@environment_errors()
def write_card(dataset: AnyDataset, workers: Workers) -> Path:
    """Equal data gives equal bytes: the page holds no time and no absolute path."""
    card = dataset.layout.out / CARD_FILE
    with PartitionLock(dataset.layout, None) as lock:
        if card.exists() and not _OPENING.startswith(card.read_bytes()[: len(_OPENING)]):
            raise UsageError(f"{card} was not written by robo_assets; move it away to make room for the dataset card")
        temporary = lock.staging / CARD_FILE
        temporary.write_bytes(_OPENING + _render(dataset, workers).encode(errors="backslashreplace"))
        sync(temporary)
        temporary.replace(card)
    return card


def _render(dataset: AnyDataset, workers: Workers) -> str:
    # Slow to import, and a build with nothing to do needs none of them.
    import jinja2

    from robo_assets.engine.state.manifest import manifest_files
    from robo_assets.pages.card import facts
    from robo_assets.pages.card.distributions import distributions
    from robo_assets.pages.card.stills import STEPS, stills

    splits = last_splits(dataset)
    if splits is None:
        raise UsageError(f"{dataset.name} has no manifest yet; build its splits first")
    rejects, splitter = RejectGroups(), dataset.splitter()
    steps = [facts.step_facts(dataset, step, rejects) for step in dataset.steps()]
    notices = {
        f"{each.step.name}: {recipe.notice}" for each in steps for recipe in each.recipes.values() if recipe.notice
    }
    gallery = {each.step.name: stills(dataset.layout, each.step.name) for each in steps if each.step.name in STEPS}
    previewed = [each for each in steps if not gallery.get(each.step.name)]
    # Two steps may show the same thing, and then the later one stands for both.
    pictures = {
        picture.caption: (each.step.name, picture)
        for each in previewed
        for picture in facts.pictures(dataset, each, workers)
    }
    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "base64": lambda data: b64encode(data).decode(),
        "byte_size": units.byte_size,
        "colour": split_colour,
        "counted": counted,
        "json": partial(json.dumps, ensure_ascii=False, sort_keys=True),
        "number": units.number,
        "portable": partial(facts.portable, dataset=dataset),
    }
    return pages.get_template("card.html").render(
        dataset=dataset,
        steps=steps,
        splits=splits,
        splitter=splitter,
        warnings=[*sorted(notices), *replace(splits, left_out={}).warnings()],
        notes=[facts.without_folders(note, dataset) for note in splits.notes],
        dropped=facts.dropped(dataset, steps, rejects),
        left_out={facts.without_folders(reason, dataset): count for reason, count in splits.left_out.items()},
        pictures=pictures.values(),
        gallery=[episode for episodes in gallery.values() for episode in episodes],
        packed=facts.packed_bytes(dataset),
        distributions=distributions(manifest_files(dataset.layout), splitter.columns()),
        settings=facts.shown_settings(dataset),
        release=__version__,
        format=FORMAT,
    )
