"""Which logs and tokens there are, and which of them the scene filter leaves out."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

from robo_assets.datasets.navsim.builders.base import Needs
from robo_assets.datasets.navsim.frame_store import FrameSpan, FrameStore
from robo_assets.datasets.navsim.listing import LogListing, is_listed, list_log
from robo_assets.datasets.navsim.logs import find_logs
from robo_assets.datasets.navsim.scene_filter import NO_WINDOW, OTHER_LOG, OVER_MAX_SCENES, SceneFilter
from robo_assets.datasets.navsim.sensors import Reading
from robo_assets.datasets.navsim.settings import CACHE, LOGS_FOLDER, SENSORS_FOLDER, NavsimSettings
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import BadInput, UsageError, counted, first_few
from robo_assets.engine.files import list_folder, require_text_names
from robo_assets.engine.step import Item


@dataclass(frozen=True, slots=True)
class Window:
    """The frames of one scene."""

    log: str
    city: str
    history: int
    future: int
    span: FrameSpan
    files: dict[Reading, str]
    """The sensor files that some builder reads, relative to `raw`."""


Token = Window | str
"""A scene, or why the filter leaves it out."""


class LogSource:
    """Lists as items the frames that have a whole window around them, in the logs that the filter reaches.

    Other frames and logs are listed only if the filter names them or the ledger knows them: left unlisted, what was
    once built would count as lost raw data and stay in the cache.
    """

    def __init__(self, dataset: AnyDataset, needs: Callable[[int, int], Mapping[str, Needs]]) -> None:
        self._dataset = dataset
        self._settings: NavsimSettings = dataset.settings
        self._cache = dataset.cache
        self._needs = needs
        self._store = FrameStore(self._settings.logs_folder, dataset.layout)
        self._listings: dict[str, LogListing | BadInput] = {}

    def logs(self) -> list[str]:
        logs = [log for log in self.on_disk if log in self._quotas or self._once_built(log)]
        named = self._filter.listed_logs
        if not logs or (named and not self._quotas and not any(map(self._once_built, named))):
            found, folder = counted(len(self.on_disk), "logs"), self._settings.logs_folder
            raise UsageError(f"the scene filter's log_names has none of the {found} in {folder}")
        return logs

    def tokens(self, log: str) -> list[Item[Token]]:
        if log not in self._quotas:
            reason = OVER_MAX_SCENES if self._filter.wants_log(log) else OTHER_LOG
            return [Item(token, reason) for token in self._once_built(log)]
        listing = self._listing(log)
        tokens = listing.tokens.values()
        reasons = self._filter.judge(tokens, listing.routed)
        chosen = [index for index, reason in enumerate(reasons) if reason is None][: self._quotas[log]]
        windows = dict(zip(chosen, self._windows(log, listing, chosen), strict=True))
        known, named = set(self._once_built(log)), self._filter.listed_tokens
        return [
            Item(token, windows.get(index) or reason or OVER_MAX_SCENES)
            for index, (token, reason) in enumerate(zip(tokens, reasons, strict=True))
            if reason != NO_WINDOW or token in known or token in named
        ]

    def unwanted(self, log: str, token: str) -> str | None:
        """As far as the filter can tell without the log."""
        if not self._filter.wants_log(log):
            return OTHER_LOG
        return None if self._filter.tokens is None or token in self._filter.listed_tokens else "not in tokens"

    def chores(self, logs: Collection[str]) -> list[Callable[[], object]]:
        # Looking for the filter's tokens reads every log, whichever are being built.
        wanted = (log for log in self._quotas if self._filter.tokens or log in logs)
        unread = (log for log in wanted if not is_listed(log, self._store, self._cache))
        return [partial(list_log, log, (), self._store, self._cache) for log in unread]

    def warnings(self) -> list[str]:
        folder = self._settings.logs_folder
        logs = self._filter.listed_logs.difference(self.on_disk)
        found = [f"The scene filter lists {_some(logs, 'logs')} that {folder} lacks"] if logs else []
        if self._filter.tokens and self._filter.max_scenes is None:
            tokens = set(self._filter.tokens)
            for log in self._quotas:
                with suppress(BadInput):
                    tokens.difference_update(self._listing(log).tokens.values())
            if tokens:
                found.append(
                    f"The scene filter lists {_some(tokens, 'tokens')} found in none of the logs that it selects"
                )
        return found

    @cached_property
    def _filter(self) -> SceneFilter:
        stated = self._settings.model_dump(include=set(SceneFilter.model_fields), exclude_none=True)
        file = self._settings.scene_filter
        if file is not None:
            stored = self._cache.get("filter", [file], None, dict, lambda: SceneFilter.from_yaml(file).model_dump())
            stated = stored | stated
        return SceneFilter(**stated)

    @cached_property
    def on_disk(self) -> list[str]:
        folder = self._settings.logs_folder
        logs = find_logs(folder)
        if logs:
            require_text_names(logs, folder)
            return logs
        others = [entry.name for entry in list_folder(folder.parent) if entry.is_dir() and entry.name != folder.name]
        hint = (
            f"set data_split to one of {first_few(others)}"
            if others
            else f"raw is the folder that holds {LOGS_FOLDER}/"
        )
        raise UsageError(f"found no logs (*.pkl) in {folder}; {hint}")

    @cached_property
    def _quotas(self) -> dict[str, int | None]:
        """The logs that the filter reaches, and how many scenes each may give."""
        wanted, left = filter(self._filter.wants_log, self.on_disk), self._filter.most_scenes
        if left is None:
            return dict.fromkeys(wanted)
        quotas: dict[str, int | None] = {}
        for log in wanted:
            quotas[log] = left
            with suppress(BadInput):
                listing = self._listing(log)
                left -= self._filter.judge(listing.tokens.values(), listing.routed).count(None)
            if left <= 0:
                break
        return quotas

    @cached_property
    def _readings(self) -> list[Reading]:
        needs = self._needs(self._filter.num_history_frames, self._filter.num_future_frames)
        readings = sorted({reading for need in needs.values() for reading in need.readings})
        folder = self._settings.sensors_folder
        if readings and not list_folder(folder):
            # Not a reject of every token: that would retire a whole cache when a mount drops.
            raise UsageError(f"the builders need {readings[0][0]}, but {folder} is missing or empty")
        return readings

    def _listing(self, log: str) -> LogListing:
        if log not in self._listings:
            sensors = sorted({sensor for sensor, _ in self._readings})
            try:
                self._listings[log] = list_log(log, sensors, self._store, self._cache)
            except BadInput as error:
                self._listings[log] = error.with_traceback(None)
        listing = self._listings[log]
        if isinstance(listing, BadInput):
            raise listing
        return listing

    def _once_built(self, log: str) -> list[str]:
        return self._dataset.once_built(CACHE, log)

    def _windows(self, log: str, listing: LogListing, currents: list[int]) -> Iterator[Window]:
        history, future = self._filter.num_history_frames, self._filter.num_future_frames
        folder = f"{SENSORS_FOLDER}/{self._settings.data_split}/"
        paths = {sensor: column.values() for sensor, column in listing.paths.items()}
        cities = listing.cities.values()
        for current in currents:
            start = current + 1 - history
            named = {(sensor, frame): paths[sensor][start + frame] for sensor, frame in self._readings}
            files = {reading: folder + path for reading, path in named.items() if path}
            yield Window(log, cities[current], history, future, listing.span.part(start, current + 1 + future), files)


def _some(names: Collection[str], noun: str) -> str:
    return f"{counted(len(names), noun)} ({first_few(sorted(names))})"
