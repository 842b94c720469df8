"""The table of sources."""

from robo_assets.engine.named_class import named_class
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
    return named_class("source", name, Source, SOURCES)
