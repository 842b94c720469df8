"""One listed episode, as the steps of this kind get it."""

from dataclasses import dataclass

from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.take import Take


@dataclass(slots=True)
class Listed:
    place: Place
    state_width: int | None
    """As `info.json` declares it."""
    actions: tuple[str, ...]
    """The columns that another robot's dataset declares as actions. DROID's are always the same."""


@dataclass(slots=True)
class ListedTake(Take):
    """The same, where `rows` and `measures` run too. It takes longer to list."""

    place: Place
    state_width: int | None
    actions: tuple[str, ...]


Episode = Listed | ListedTake


def row_values(episode: Episode) -> dict[str, object]:
    """For a part that reads the episode's table."""
    values: dict[str, object] = {"rows": episode.place.length, "first_row": episode.place.first_row}
    return values | {"actions": list(episode.actions)} if episode.actions else values
