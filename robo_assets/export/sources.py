"""The datasets that an export was made from, and the licences that their own cards state."""

import getpass
import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.remote.storage import HUB, Storage, plain_url
from robo_assets.engine.settings import DatasetSettings
from robo_assets.episodes.settings import paths_above
from robo_assets.export.job import ExportJob

CARD = "README.md"
_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(\n|$)", re.DOTALL)
_CARD_BYTES = 1 << 20
_RETRY_SECONDS = 10


@dataclass(frozen=True)
class SourceDataset:
    name: str | None
    """A hub dataset's URL, or else its folder's last name. None if that names a person."""
    episodes: int
    licences: list[str]
    """Empty if nothing states one."""


def sources_of(job: ExportJob, settings: DatasetSettings) -> list[SourceDataset]:
    raw = job.snapshot.record.raw
    if not plain_url(raw) and not os.path.exists(raw) and settings.raw.name == Path(raw).name:
        raw = str(settings.raw)  # The project has moved.
    counts, cards = Counter(episode.get("input") or "" for episode in job.episodes), dict[str, list[str]]()
    sources = []
    for key, count in sorted(counts.items()):
        folders = [*paths_above(key), ""] if key else [""]
        for folder in folders:
            if folder not in cards:
                cards[folder] = _licences_in(front_matter(_card_text(raw, folder)))
        nearest = next(filter(None, (cards[folder] for folder in folders)), [])
        sources.append(
            SourceDataset(_name(job, f"{raw}/{key}".rstrip("/")), count, nearest or licence_ids(job.licences))
        )
    return sources


def front_matter(card: str) -> dict[str, Any]:
    """Empty for a card that has none, or none that can be read."""
    found = _FRONT_MATTER.match(card.removeprefix("\ufeff").replace("\r\n", "\n"))
    with suppress(yaml.YAMLError, ValueError, RecursionError):
        values = yaml.safe_load(found[1]) if found else None
        if isinstance(values, dict):
            return values
    return {}


def licence_ids(names: Iterable[str]) -> list[str]:
    """As the hub spells them, such as "cc-by-4.0" for "CC BY 4.0"."""
    ids = (re.sub(r"[^a-z0-9.]+", "-", name.lower()).strip("-") for name in names)
    return sorted({each for each in ids if each not in ("", "unknown")})


def _licences_in(card: dict[str, Any]) -> list[str]:
    stated = card.get("license")
    names = stated if isinstance(stated, list) else [stated]
    names = [card.get("license_name", name) if name == "other" else name for name in names]
    return licence_ids(name for name in names if isinstance(name, str))


def _card_text(raw: str, folder: str) -> str:
    """Empty if it cannot be had: an export needs no raw data."""
    path = str(PurePosixPath(folder, CARD))
    with suppress(RunFailed, UsageError, OSError):
        if not plain_url(raw):
            return read_card(Path(raw, path))
        storage = Storage(raw, _RETRY_SECONDS)
        size = storage.look(path).size
        if size:
            return storage.read(path, 0, min(size, _CARD_BYTES), size).decode(errors="replace")
    return ""


def read_card(path: Path) -> str:
    """As far as its front matter can reach, whatever the encoding of its prose."""
    with open(path, "rb") as file:
        return file.read(_CARD_BYTES).decode(errors="replace")


def _name(job: ExportJob, place: str) -> str | None:
    if place.startswith(f"{HUB}://"):
        return place
    path = PurePosixPath(place)
    name = path.parent.name if re.fullmatch(r"\d+\.\d+\.\d+", path.name) else path.name  # TFDS's version.
    logins = {Path.home().name}
    with suppress(KeyError, OSError):
        logins.add(getpass.getuser())
    return None if job.screen.is_private(name) or logins.intersection(re.split(r"[\W_]", name)) else name
