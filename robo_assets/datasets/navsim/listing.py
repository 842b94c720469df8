"""What is remembered of each log, so that listing an unchanged one unpickles nothing, whatever the settings."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from robo_assets.datasets.navsim.frame_store import FrameSpan, FrameStore, to_records
from robo_assets.datasets.navsim.logs import SENSORS, read_log
from robo_assets.engine.errors import Unreachable
from robo_assets.engine.listing_cache import ListingCache

_VERSION = 1


class TextColumn(Struct, frozen=True, array_like=True, gc=False):
    """A string per frame, small enough to keep in memory for a million frames."""

    prefix: str
    lines: str

    @classmethod
    def of(cls, values: list[str]) -> "TextColumn":
        prefix = os.path.commonprefix(values)  # noqa: RUF071 (any text, not only folders)
        return cls(prefix, "".join(f"{value[len(prefix) :]}\n" for value in values))

    def values(self) -> list[str]:
        return [self.prefix + line for line in self.lines.split("\n")[:-1]]


class LogListing(Struct, frozen=True, gc=False):
    tokens: TextColumn
    cities: TextColumn
    routed: bytes
    paths: dict[str, TextColumn]
    """By sensor. Empty for a frame that names no file."""
    span: FrameSpan


def is_listed(log: str, store: FrameStore, cache: ListingCache) -> bool:
    return cache.has(f"log-{log}", [store.log_file(log)], _VERSION)


def list_log(log: str, sensors: Sequence[str], store: FrameStore, cache: ListingCache) -> LogListing:
    """With the paths of `sensors` only. `BadInput` for a log that cannot be read."""
    path = store.log_file(log)

    def read() -> LogListing:
        try:
            frames = read_log(path)
        except (FileNotFoundError, IsADirectoryError):
            raise Unreachable(f"{path} is a folder or a link that leads nowhere; wanted a log") from None
        records = to_records(frames)
        if cache.writable:
            store.save(log, records)
        return LogListing(
            tokens=TextColumn.of([frame.token for frame in frames]),
            cities=TextColumn.of([frame.city for frame in frames]),
            routed=bytes(bool(frame.roadblock_ids) for frame in frames),
            paths={sensor: TextColumn.of([frame.paths.get(sensor, "") for frame in frames]) for sensor in SENSORS},
            span=FrameSpan.of(records),
        )

    listing = cache.get(f"log-{log}", [path], _VERSION, LogListing, read)
    return replace(listing, paths={sensor: listing.paths[sensor] for sensor in sensors})
