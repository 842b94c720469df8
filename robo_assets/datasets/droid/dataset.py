"""The `droid` kind: the LeRobot source and the Ctrl-World output, with DROID's defaults."""

from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.datasets.droid.annotations import AnnotationStep, recording_of
from robo_assets.datasets.droid.cameras import DroidLatents
from robo_assets.datasets.droid.episode import SUCCESS_DOUBT, TASK_DOUBT, DroidEntry, DroidEpisode, DroidListedEpisode
from robo_assets.datasets.droid.settings import DROID_CAMERAS, DROID_STATE, DroidSettings
from robo_assets.datasets.droid.splits import DroidSplitter
from robo_assets.datasets.droid.videos import DroidVideos
from robo_assets.engine.dataset import Dataset
from robo_assets.engine.errors import BadInput, UsageError, first_few, unknown
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import Splitter
from robo_assets.engine.step import Item, Step, Upstream
from robo_assets.episodes.edits import require_framing
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.measures.step import Measures
from robo_assets.episodes.outputs.ctrl_world.trainer import trainer_warnings
from robo_assets.episodes.rows import EXCLUDED, Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.sources.collection import Collection
from robo_assets.episodes.sources.lerobot.features import STATES, SUCCESS, SUCCESS_IN_SIMULATION
from robo_assets.episodes.sources.lerobot.listing import EpisodeListing
from robo_assets.episodes.sources.lerobot.metadata import Info, read_info
from robo_assets.episodes.sources.lerobot.place import Place
from robo_assets.episodes.sources.lerobot.splits import declared_splits
from robo_assets.episodes.split_names import SplitNames, question
from robo_assets.episodes.transforms.pieces import ForEachPiece, pieces
from robo_assets.episodes.transforms.step import Transforms

if TYPE_CHECKING:
    import pyarrow as pa


class DroidDataset(Dataset[DroidSettings, DroidEpisode]):
    kind = "droid"
    settings_model = DroidSettings
    source_name = "raw_episodes"
    source_description = "The episodes that a LeRobot dataset's meta/ lists, in chunks of 1,000."
    item_noun = "episodes"
    aiding_steps = frozenset({Rows.name, Transforms.name, Measures.name})

    @cached_property
    def _listing(self) -> EpisodeListing:
        raw, settings = self.settings.raw, self.settings
        return EpisodeListing(raw, read_info(raw), settings.cameras, self.cache, settings.allow_extra_frames)

    @cached_property
    def _for_rows(self) -> EpisodeSettings:
        """Cameras are read a second time only to be measured or edited."""
        shared, needs_cameras = self.settings.as_episodes, self.settings.measures or self.settings.has_edits
        return shared if needs_cameras else shared.model_copy(update={"cameras": ()})

    @cached_property
    def _collection(self) -> Collection:
        return Collection(self._for_rows, self.cache)

    @cached_property
    def _held_out(self) -> list[tuple[str, Container[int]]]:
        """The source's own splits, each with its episodes."""
        declared = declared_splits(self._listing.info.splits, self.settings.raw)
        names = SplitNames(self.settings.split_names, ())
        if strangers := names.unknown(declared):
            raise UsageError(f"{self.settings.raw}: {question(strangers)}, so set `split_names`")
        return [(names.split_of("", name), episodes) for name, episodes in declared.items()]

    @cached_property
    def _tasks(self) -> dict[int, str]:
        """Empty without a sound task table. The episode list's tasks then count."""
        path = self.settings.raw / "meta" / ("tasks.parquet" if self._listing.info.shares_files else "tasks.jsonl")
        with suppress(BadInput, FileNotFoundError):
            if path.is_file():
                return self.cache.get("tasks", [path], 1, dict[int, str], partial(_read_tasks, path))
        return {}

    @cached_property
    def _task_texts(self) -> set[str]:
        return set(self._tasks.values())

    @cached_property
    def _filters(self) -> Filters:
        return Filters(self._for_rows)

    def partitions(self) -> Sequence[str]:
        return self._partitions

    @cached_property
    def _partitions(self) -> list[str]:
        settings, partitions = self.settings, sorted(self._listing.partitions)
        # A slip in a name would otherwise reject every episode.
        if self._listing.info.columns or not settings.is_droid:
            self._require_columns(settings.state_columns, "state_columns")
        if settings.group_by not in (None, "episode_index"):
            self._require_columns([settings.group_by], "group_by")
        self._held_out  # noqa: B018 (it raises)
        if settings.has_edits:
            require_framing(self._collection.outcome, self._for_rows)
            if reason := self._collection.needs().get("action_kinds"):
                raise UsageError(f"{settings.raw}: {reason}, so set `action_kinds`")
        return partitions

    def _require_columns(self, names: Sequence[str], setting: str) -> None:
        """A name that info.json does not declare passes if the first readable table has it anyway."""
        if missing := [name for name in names if name not in self._listing.info.columns]:
            known = list(dict.fromkeys([*self._listing.info.columns, *self._listing.first_columns()]))
            for name in missing:
                if known and name not in known:
                    problem = unknown("column", name, known)
                    raise UsageError(
                        f"{self.settings.raw}: {problem}. Set `{setting}` from among {first_few(known, 40)}"
                    )

    def items(self, partition: str) -> Sequence[Item[DroidEpisode]]:
        settings, listing = self.settings, self._listing
        width = listing.info.width_of(settings.state_columns)
        actions = () if settings.is_droid else tuple(listing.info.actions)
        listed_episodes = (
            {at.id: at.source for at in self._collection.items(partition)} if settings.needs_fingerprints else {}
        )
        items: list[Item[DroidEpisode]] = []
        for place in map(listing.place, listing.partitions.get(partition, ())):
            split = next((split for split, numbers in self._held_out if place.number in numbers), "train")
            name, own = str(place.number), (place, split, width, actions, self._doubts(place))
            listed = listed_episodes.get(name)
            episode = DroidListedEpisode(listed.member, listed.ref, listed.folder, *own) if listed else DroidEntry(*own)
            items.append(Item(name, episode, place.length if place.table else 0, listing.is_absent(place)))
        return items

    def _doubts(self, place: Place) -> list[str]:
        doubts, columns = [], self._listing.info.features
        if self._tasks and place.task and not place.task_table and place.task not in self._task_texts:
            doubts.append(TASK_DOUBT)
        if '"success"' in place.metadata or (SUCCESS_IN_SIMULATION in columns and SUCCESS not in columns):
            doubts.append(SUCCESS_DOUBT)
        return doubts

    def as_typed(self, step: str, recipe: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"cameras" if key == "camera" else key: value for key, value in recipe.items()}

    def lists_all(self, partition: str) -> bool:
        return True

    def unwanted(self, partition: str, item: str) -> str | None:
        return EXCLUDED if item in self.settings.exclude else None

    def why_unfit(self, held: Upstream) -> str | None:
        if self.settings.has_edits:
            return next(filter(None, map(self._filters.why_unfit, pieces(held))), None)
        objection = self._filters.objection(held) if Rows.name in held else None
        return objection.reason if objection else None

    def sample_versions(self, folder: Path, rows: "pa.RecordBatch", items: Mapping[str, str]) -> Iterable[str | None]:
        return (items.get(recording_of(name)) for name in rows["id"].to_pylist())

    def before_build(self) -> None:
        self._for_rows.marks_home.settle()

    def steps(self) -> Sequence[Step[Any]]:
        settings = self.settings
        rows = [Rows(self._for_rows)] if settings.needs_fingerprints else []
        measures = [Measures(self._for_rows)] if settings.measures or settings.trim_idle else []
        videos = DroidVideos(settings)
        last: list[Step[Any]] = [*filter(None, [self._latents()]), AnnotationStep(settings, lambda: self._tasks)]
        if not settings.has_edits:
            return [videos, *rows, *measures, *last]
        if not self._for_rows.has_transforms:
            return [*rows, *measures, videos, *last]
        return [*rows, Transforms(self._for_rows), *map(ForEachPiece, [*measures, videos, *last])]

    def _latents(self) -> DroidLatents | None:
        return DroidLatents(self.settings, self.cache) if self.settings.latents else None

    def splitter(self) -> Splitter:
        return DroidSplitter(self.settings, self.cache)

    def warnings(self) -> Sequence[str]:
        settings, warnings = self.settings, self._listing.warnings()
        if excluded := set(settings.excluded_ids):
            listed = (str(entry.id) for entries in self._listing.partitions.values() for entry in entries)
            if strangers := sorted(excluded.difference(listed), key=int):
                warnings.append(f"`exclude` names {first_few(strangers)}, which meta/ does not list")
        marks = self._for_rows.marks_home.files()[-1]
        if not settings.needs_fingerprints and marks.exists():
            warnings.append(f"The marks in {marks} apply only with measures = true")
        elif not settings.has_edits and any(mark.trim for mark in self._filters.marks.values()):
            warnings.append(f"The `trim` marks in {marks} apply only with an edit, such as trim_idle = true")
        shape = len(settings.cameras), settings.size, settings.frame_step
        return [*warnings, *trainer_warnings(settings.is_droid, *shape, self._latents())]

    @classmethod
    def recognise(cls, folder: Path) -> dict[str, Any] | None:
        if not (folder / "meta" / "info.json").is_file():
            return None
        info = read_info(folder)
        if info.features and not info.cameras:
            return None  # A model of video has no use for it, and `episodes` takes it.
        settings: dict[str, Any] = {}
        if info.cameras and not set(info.cameras) >= set(DROID_CAMERAS):
            settings["cameras"] = _cameras_with_videos(folder, info) or info.cameras
        if not info.features.keys() >= set(DROID_STATE) and (columns := _state_columns(info)):
            settings["state_columns"] = columns
        return settings

    @classmethod
    def write_sample(cls, folder: Path) -> dict[str, Any]:
        from robo_assets.datasets.droid.sample import write_sample

        return write_sample(folder)


def _read_tasks(path: Path) -> dict[int, str]:
    from robo_assets.episodes.sources.lerobot.tasks import read_tasks  # It imports pyarrow.

    return read_tasks(path)


def _state_columns(info: Info) -> list[str]:
    """One column that holds the whole state, or else all of its parts."""
    whole = [name for name in STATES if name in info.columns]
    return whole[:1] or [key for key in info.vectors if key.startswith(tuple(f"{name}." for name in STATES))]


def _cameras_with_videos(folder: Path, info: Info) -> list[str]:
    with suppress(UsageError):
        listing = EpisodeListing(folder, info, info.videos, ListingCache(folder / "meta"), False)
        return list(filter(listing.has_videos, info.videos))
    return []
