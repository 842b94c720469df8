"""What was worked out from one ledger, remembered while it stands. So a small change reads only its own ledgers."""

from collections.abc import Callable
from typing import TypeVar

from robo_assets import __version__
from robo_assets.engine.files import size_of
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger

V = TypeVar("V")
# Reading less takes no longer than looking in the cache, and writing to it.
_FEWEST_BYTES = 16 << 10


class LedgerCache:
    """Only a build may make one that is `writable`."""

    def __init__(self, layout: Layout, writable: bool = True) -> None:
        self._layout, self._cache = layout, ListingCache(layout.cache / "ledgers", writable)

    def get(self, name: str, step: str, partition: str, shape: type[V], compute: Callable[[Ledger], V]) -> V:
        """`compute` may go by nothing but the ledger. `shape` is its result's type, as `ListingCache` wants it."""

        def read() -> V:
            return compute(Ledger(self._layout, step, partition))

        path = self._layout.ledger(step, partition)
        if (size_of(path) or 0) < _FEWEST_BYTES:
            return read()
        return self._cache.get(f"{name}-{step}-{partition}", [path], __version__, shape, read)
