"""Which episodes go into the output, and which of their rows. It goes by recorded facts, and opens no episode."""

from robo_assets.engine.errors import Filtered
from robo_assets.engine.step import Upstream
from robo_assets.episodes.rows import EXCLUDED, Rows
from robo_assets.episodes.settings import EpisodeSettings


class Filters:
    def __init__(self, settings: EpisodeSettings) -> None:
        self.settings, self._excluded = settings, frozenset(settings.exclude)

    def kept_rows(self, upstream: Upstream) -> range:
        """Of the source's rows. Raises `Filtered`."""
        rows = upstream[Rows.name]
        facts = rows.facts()
        if rows.id in self._excluded or facts["fingerprint"] in self._excluded:
            raise Filtered(EXCLUDED)
        return range(0, facts["rows"], self.settings.frame_step)
