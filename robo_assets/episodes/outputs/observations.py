"""What the splits gather from the episodes that pass, and tell the user at the end."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct, field

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.splitter import SplitRun
from robo_assets.episodes.copies import Copies
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.instructions import embeddings_in
from robo_assets.episodes.measures.step import NUMBERS, Measures, black_cameras, openpi_entry
from robo_assets.episodes.notes import Notes
from robo_assets.episodes.outputs.openpi import TrainPack
from robo_assets.episodes.outputs.output_episode import OutputEpisode, packs
from robo_assets.episodes.rows import Rows, read_rows
from robo_assets.episodes.settings import EpisodeSettings, paths_above


class Observations(Struct):
    unmet_groups: set[str]
    unused_corrections: set[str]
    sizes: dict[str, int] = {}
    """How many episodes each split has so far."""
    splits_of_copies: dict[str, str] = {}
    """And of their originals."""
    has_task: bool = False
    embeddings: set[str] = set()
    """The columns that were made from instructions which have been corrected."""
    black: dict[str, int] = {}
    """By camera, the episodes in which it is black throughout."""
    notes: Notes = field(default_factory=Notes)
    keep_ranges: dict[str, list[list[int]]] = {}
    train_packs: list[TrainPack] = []

    @classmethod
    def before_any(cls, settings: EpisodeSettings) -> "Observations":
        return cls(set(settings.listed_groups), {text.strip() for text in settings.instructions})

    def add(self, batch: Sequence[OutputEpisode], filters: Filters, copies: Copies) -> None:
        """A batch is of one split."""
        settings, originals = filters.settings, set(copies.original.values())
        for episode in batch:
            self._add_episode(episode)
            if episode.id in copies.original or episode.id in originals:
                self.splits_of_copies[episode.id] = episode.split
        if filters.corrects_any and batch[0].file:
            self.embeddings.update(embeddings_in(read_rows(Path(batch[0].file))[0]))
        if settings.keep_ranges_column:
            self.keep_ranges.update(openpi_entry(episode.upstream[Measures.name], episode.rows) for episode in batch)
        if settings.openpi and batch[0].split == "train":
            self.train_packs += map(TrainPack.of, packs(batch))

    def report(self, run: SplitRun, settings: EpisodeSettings, copies: Copies) -> None:
        episodes = sum(self.sizes.values())
        for name, count in sorted(self.black.items()):
            run.note(f"{name} is black throughout {count:,} of {counted(episodes, 'episodes')}")
        if self.unmet_groups:
            groups = f"values of {settings.group_by}" if settings.group_by else "fingerprints unless `group_by` is set"
            run.note(f"No episode is in the listed groups {first_few(sorted(self.unmet_groups))}. Groups are {groups}")
        if self.unused_corrections:
            unused = first_few(sorted(map(repr, self.unused_corrections)), 3)
            run.warn(f"`instructions` corrects {unused}, which no episode here has")
        if self.embeddings:
            columns = ", ".join(sorted(self.embeddings))
            run.warn(f"Not carried: {columns} (made from instructions that have been corrected)")
        for line in self.notes.lines():
            run.warn(line)
        if episodes and not self.has_task:
            run.warn("no episode says what its task is, so every instruction is empty; add --set 'instruction=TEXT'")
        for note in copies.notes(settings.drop_duplicates, self.splits_of_copies):
            run.note(note)
        for warning in copies.warnings(self.sizes):
            run.warn(warning)

    def _add_episode(self, episode: OutputEpisode) -> None:
        facts, measures = episode.upstream[Rows.name].facts(), episode.upstream.get(Measures.name)
        if self.unmet_groups:
            self.unmet_groups -= {episode.group, *paths_above(episode.id)[1:]}
        if self.unused_corrections:
            self.unused_corrections -= {text.strip() for _, text in facts["instructions"]}
        self.has_task = self.has_task or any(task.strip() for task in episode.tasks)
        self.notes.add(episode.id, facts.get("notes", ()), measures.facts(NUMBERS) if measures else {})
        for camera in black_cameras(measures) if measures else ():
            self.black[camera] = self.black.get(camera, 0) + 1
