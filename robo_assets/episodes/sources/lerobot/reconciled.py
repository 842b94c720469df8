"""A listing that is set right by what the tables hold, and says where the two disagreed.

LeRobot's reader loads every table and goes by the rows, so it never notices a wrong file, offset or task in `meta/`.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from robo_assets.engine.errors import BadInput, first_few
from robo_assets.engine.files import printable
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.remote.mirror import Mirror
from robo_assets.episodes.notes import some_episodes
from robo_assets.episodes.sources.lerobot.contents import Stretch, read_contents
from robo_assets.episodes.sources.lerobot.listing import EpisodeListing
from robo_assets.episodes.sources.lerobot.metadata import Info, Listed, Span
from robo_assets.episodes.sources.lerobot.place import Place, Video
from robo_assets.episodes.sources.lerobot.spans import settle_spans

# Behind a URL each table costs requests, so only this many are asked, unless one that `meta/` names is not there.
_REMOTE_TABLES = 16
_REMOTE_SHARED_TABLES = 2

Contents = dict[str, list[Stretch] | str]


class ReconciledListing(EpisodeListing):
    def __init__(
        self,
        raw: Path,
        info: Info,
        cameras: Sequence[str],
        cache: ListingCache,
        allow_extra: bool,
        depth: Sequence[str] = (),
    ) -> None:
        super().__init__(raw, info, cameras, cache, allow_extra, depth)
        self._cache = cache
        self._stretches: dict[int, Stretch] = {}
        self._moved: dict[int, str] = {}
        """The tables of episodes that are not where `meta/` says."""
        self._disagreements: dict[str, list[int]] = defaultdict(list)
        self._warnings: list[str] = []
        listed = self._in_shared_tables() if info.shares_files else self._in_own_tables()
        self._listed = list(map(self._with_tasks, listed))

    @property
    def has_clock(self) -> bool:
        return any(stretch.has_clock for stretch in self._stretches.values())

    def place(self, entry: Listed) -> Place:
        place, stretch = super().place(entry), self._stretches.get(entry.id)
        if stretch and (stretch.is_shuffled or (stretch.frames and self._allow_extra)):
            place = replace(place, is_out_of_step=True)
        return replace(place, table=self._moved[entry.id]) if entry.id in self._moved and place.table else place

    def tables(self) -> Iterator[Path]:
        yield from super().tables()
        named = set(map(self._table_of, (entry for entry in self._listed if not entry.fault)))
        yield from (self.raw / table for table in sorted(set(self._moved.values()) - named))

    def warnings(self) -> list[str]:
        found = (f"In {some_episodes(numbers)}, {text}" for text, numbers in self._disagreements.items())
        return [*super().warnings(), *found, *self._warnings]

    def _fault(self, entry: Listed, videos: dict[str, Video]) -> str:
        spanned = self._stretches[entry.id].frames if entry.id in self._stretches else ()
        # A video may have frames for rows that were dropped.
        doubtful = {camera: video for camera, video in videos.items() if video.frames(self.info.fps) not in spanned}
        return super()._fault(entry, doubtful)

    def _in_own_tables(self) -> Iterable[Listed]:
        tables = {entry.id: self._table_of(entry) for entry in self._listed if not entry.fault}
        contents = self._read(list(filter(self._exists, tables.values())), _REMOTE_TABLES)
        for entry in self._listed:
            stretches = contents.get(tables.get(entry.id, ""))
            if stretches and not isinstance(stretches, str):
                entry = self._with_rows(entry, stretches[0])
            yield entry

    def _in_shared_tables(self) -> list[Listed]:
        named = {self._table_of(entry) for entry in self._listed if entry.spans}
        tables = sorted({*filter(self._exists, named), *self._stored_tables()})
        contents = self._read(tables, _REMOTE_SHARED_TABLES if named <= {*tables} else len(tables))
        by_episode = defaultdict(list)
        for table, stretches in contents.items():
            if isinstance(stretches, str):
                self._warnings += (
                    [] if table in named else [f"Passed over a table that meta/ does not name: {stretches}"]
                )
                continue
            for stretch in stretches:
                by_episode[stretch.episode].append((table, stretch))
        listed = [self._located(entry, by_episode.pop(entry.id, []), contents) for entry in self._listed]
        if by_episode:
            where = first_few(sorted({table for found in by_episode.values() for table, _ in found}), 3)
            self._warnings.append(
                f"meta/episodes does not list {some_episodes(sorted(by_episode))}, whose rows are in {where}; "
                "what it does not list is not built"
            )
        has_new_lengths = any(new.length != old.length for new, old in zip(listed, self._listed, strict=True))
        return settle_spans(listed, self.cameras, self.info.fps) if has_new_lengths else listed

    def _located(self, entry: Listed, found: list[tuple[str, Stretch]], contents: Contents) -> Listed:
        """The entry with the rows that bear its number. Among several such, only an unrivalled best is taken."""
        if entry.fault or not found:
            return entry
        named, span = self._table_of(entry), entry.spans[0]

        def agreement(table: str, stretch: Stretch) -> tuple[bool, bool, bool]:
            return stretch.rows == entry.length, table == named, stretch.first_row == span.start

        (table, stretch), *others = sorted(found, key=lambda each: agreement(*each), reverse=True)
        has_length, has_table, has_offset = agreement(table, stretch)
        if others and (not has_length or agreement(*others[0]) == agreement(table, stretch)):
            return entry
        # Rows in another file may be a leftover, if the named file is only damaged or was not looked into.
        is_named_unknown = self._exists(named) and not isinstance(contents.get(named), list)
        if not has_table and (not has_length or is_named_unknown):
            return entry
        if not has_table:
            self._moved[entry.id] = table
            self._disagree(entry, "meta/episodes names a data file that lacks the rows. They are read where they are")
        if not has_offset or (has_length and span.end - span.start != stretch.rows):
            self._disagree(entry, "meta/episodes has offsets that are not the rows' own `index`. The rows are followed")
        rows = Span(span.chunk, span.file, stretch.first_row, stretch.first_row + stretch.rows)
        return self._with_rows(replace(entry, spans=(rows, *entry.spans[1:])), stretch)

    def _with_rows(self, entry: Listed, stretch: Stretch) -> Listed:
        self._stretches[entry.id] = stretch
        if stretch.is_shuffled:
            self._disagree(entry, "the rows are not stored in the order of their timestamp and frame_index")
        if stretch.has_clock:
            self._disagree(entry, "timestamp does not step by 1 / fps. The real times are kept in a column")
        if stretch.rows == entry.length:
            return entry
        self._disagree(entry, "the length in meta/ is not the number of rows. The rows are followed, if videos agree")
        return replace(entry, length=stretch.rows)

    def _with_tasks(self, entry: Listed) -> Listed:
        """An entry that does not have the task of its rows counts as one with several, whose rows are looked up."""
        if not (entry.has_one_task and self._tasks):
            return entry
        stretch, tasks = self._stretches.get(entry.id), self._tasks
        if stretch is None:
            return replace(entry, has_one_task=entry.task in self._task_texts)
        if any(index not in tasks for index in stretch.tasks):
            self._disagree(entry, f"{self._task_table} lacks the rows' task_index. The episode list's task is taken")
        elif any(tasks[index] != entry.task and tasks[index].strip() for index in stretch.tasks):
            self._disagree(
                entry,
                f"the episode list and {self._task_table} differ. As in LeRobot, each row's task_index is followed",
            )
            return replace(entry, has_one_task=False)
        return entry

    @cached_property
    def _tasks(self) -> dict[int, str]:
        from robo_assets.episodes.sources.lerobot.tasks import read_tasks

        if not self._task_table:
            return {}
        path = self.raw / self._task_table
        try:
            tasks = self._cache.get("tasks", [path], 1, dict[int, str], partial(read_tasks, path))
        except (BadInput, FileNotFoundError) as error:
            self._warnings.append(f"The tasks are taken from the episode list alone: {error}")
            return {}
        if self.info.shares_files and list(tasks) != list(range(len(tasks))):
            self._warnings.append(
                f"The rows of {self._task_table} are not in the order of task_index, which is followed"
            )
        return tasks

    @cached_property
    def _task_texts(self) -> set[str]:
        return set(self._tasks.values())

    def _read(self, tables: Sequence[str], most_if_remote: int) -> Contents:
        def read(names: Sequence[str]) -> Contents:
            return {name: read_contents(self.raw / name, self.info) for name in names}

        if Mirror.around(self.raw):
            tables = tables[:most_if_remote]
        contents: Contents = {}
        tables = [table for table in tables if printable(table) == table]
        # A shared table is remembered alone. Small ones go by hundreds, so that a new one has few others read again.
        for key, group in groupby(tables, lambda table: table if self.info.shares_files else _hundred(table)):
            names = list(group)
            files = [f"{self.raw}/{name}" for name in names]
            contents |= self._cache.get(f"contents-{key}", files, [1, self.info.fps], Contents, partial(read, names))
        return contents

    def _disagree(self, entry: Listed, text: str) -> None:
        self._disagreements[text].append(entry.id)


def _hundred(table: str) -> str:
    """Such as "data/chunk-001/episode_0012" for the episodes from 1,200 to 1,299."""
    return table.removesuffix(".parquet")[:-2]
