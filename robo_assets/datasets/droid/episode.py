"""One listed episode, as the steps of this kind get it."""

from dataclasses import dataclass

from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.sources.lerobot.place import Place

TASK_DOUBT, SUCCESS_DOUBT = "task", "success"


@dataclass(slots=True)
class DroidEntry:
    place: Place
    split: str
    """The source's own."""
    state_width: int | None
    """As `info.json` declares it."""
    actions: tuple[str, ...]
    """The columns that another robot's dataset declares as actions. DROID's are always the same."""
    doubts: list[str]
    """What receipts of releases up to 0.2.0 may have wrong for it, so that only such episodes are read again."""


@dataclass(slots=True)
class DroidListedEpisode(ListedEpisode):
    """The same, where `rows` and `measures` run too. It takes longer to list."""

    place: Place
    split: str
    state_width: int | None
    actions: tuple[str, ...]
    doubts: list[str]


DroidEpisode = DroidEntry | DroidListedEpisode


def row_values(episode: DroidEpisode) -> dict[str, object]:
    """For a part that reads the episode's table."""
    values: dict[str, object] = {"rows": episode.place.length, "first_row": episode.place.first_row}
    return values | {"actions": list(episode.actions)} if episode.actions else values
