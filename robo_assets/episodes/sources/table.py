"""The table of sources."""

from pkgutil import resolve_name

from robo_assets.engine.errors import UsageError, unknown
from robo_assets.episodes.source import Source

SOURCES = {
    "lerobot": "robo_assets.episodes.sources.lerobot.source:LeRobot",
    "rlds": "robo_assets.episodes.sources.rlds.source:Rlds",
    "zarr": "robo_assets.episodes.sources.replay_buffer:ReplayBuffer",
    "rh20t": "robo_assets.episodes.sources.rh20t.source:Rh20t",
    "agibot": "robo_assets.episodes.sources.agibot:AgiBot",
    "droid_raw": "robo_assets.episodes.sources.droid_raw:RawDroid",
    "hdf5": "robo_assets.episodes.sources.hdf5.source:Hdf5",
    "ros": "robo_assets.episodes.sources.ros.source:Ros",
}
"""In the order in which they are tried."""


def source_class(name: str) -> type[Source]:
    if name not in SOURCES and ":" not in name:
        known = ", ".join(SOURCES)
        raise UsageError(f"{unknown('source', name, SOURCES)}. The sources are {known}, or your own module:Class")
    try:
        found = resolve_name(SOURCES.get(name, name))
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"the source {name!r} cannot be imported ({error}); install it or set PYTHONPATH") from error
    if not (isinstance(found, type) and issubclass(found, Source)):
        raise UsageError(f"the source {name!r} is not a subclass of robo_assets.episodes.source.Source")
    return found
