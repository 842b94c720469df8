"""The last asset: the manifest, each split's list of training windows, and `stat.json`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.datasets.droid.annotations import Annotations
from robo_assets.datasets.droid.percentiles import outer_percentiles
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.stats import STAT_FILE, Stat, read_stat, start_states, window_count
from robo_assets.datasets.droid.videos import ROWS, Videos
from robo_assets.engine.errors import UsageError
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import WHOLE, Column, Upstream

_COLUMNS = (
    *MANIFEST_COLUMNS,
    Column("frames", "int64", "Frames per camera."),
    Column("success", "bool", "False if the episode is marked as failed."),
    Column("instruction", "string", "The task in words, which may be empty."),
    Column("annotation", "string", "The annotation's path, relative to the output folder."),
)
_SAMPLES_PER_WRITE = 100_000


class DroidSplitter(Splitter):
    description = "The manifest of episodes, each split's shuffled training windows, and the range of the states."
    version = 1
    imports = {STAT_FILE: "stat_file"}

    def __init__(self, settings: DroidSettings, cache: ListingCache) -> None:
        self.settings, self.cache = settings, cache

    def follows_seed(self) -> bool:
        return self.settings.group_by is not None

    def wanted(self) -> Sequence[str]:
        return self.settings.wanted_splits()

    def renumbering_advice(self) -> str | None:
        is_by_id = self.settings.group_by in (None, "episode_index")
        return "`group_by` with a column such as `building` keeps them in place" if is_by_id else None

    def reads(self) -> Sequence[Path]:
        return [self.settings.stat_file] if self.settings.stat_file else []

    def columns(self) -> Sequence[Column]:
        return _COLUMNS

    def write(self, run: SplitRun) -> None:
        import pyarrow as pa

        schema = pa.schema((column.name, column.type) for column in _COLUMNS)
        windows: dict[str, dict[int, int]] = {split: {} for split in self.wanted()}
        widths: dict[int, str] = {}
        blocks: list[Path] = []
        for partition in run.partitions:
            episodes = run.built(partition)
            rows = [_manifest_row(episode) for episode in episodes]
            run.add(pa.Table.from_pylist(rows, schema))
            for row, episode in zip(rows, episodes, strict=True):
                windows.setdefault(row["split"], {})[int(row["id"])] = window_count(row["frames"])
                widths.setdefault(episode[Annotations.name].facts()["state_width"], row["id"])
            if len(widths) > 1:
                found = " and ".join(f"{width} numbers in episode {episode}" for width, episode in widths.items())
                raise UsageError(f"`states` has {found}; declare the columns' shapes in meta/info.json and build again")
            train = [
                built[Annotations.name] for row, built in zip(rows, episodes, strict=True) if row["split"] == "train"
            ]
            if train and not self.settings.stat_file:
                # The tails to keep depend on the total, which is known only at the end.
                blocks.append(run.scratch / f"{len(blocks)}.npy")
                np.save(blocks[-1], start_states(partition, train, self.cache))
        for split, counts in windows.items():
            with open(run.output(f"{split}_sample.json"), "w", encoding="ascii") as file:
                file.writelines(_sample_list(counts, self.settings.split_seed))
        self._write_stat(run, blocks, sum(windows.get("train", {}).values()), next(iter(widths), None))
        if self.settings.group_by is None and not windows["val"]:
            run.note("No built episode has an id that ends in 99. For a val split, set `group_by` or `val_groups`.")

    def _write_stat(self, run: SplitRun, blocks: Sequence[Path], rows: int, width: int | None) -> None:
        if self.settings.stat_file:
            stat = read_stat(self.settings.stat_file, width)
        elif blocks:
            stat = Stat(*outer_percentiles(map(np.load, blocks), rows))
        else:
            run.note(f"There is no {STAT_FILE}, because train is empty. `stat_file` copies one from elsewhere.")
            return
        run.output(STAT_FILE).write_text(stat.text(), encoding="ascii")


def _manifest_row(episode: Upstream) -> dict[str, Any]:
    annotation, facts = episode[Annotations.name], episode[Videos.name].facts(ROWS)
    path = annotation.receipts[WHOLE].outputs[0].path
    return {
        "id": annotation.id,
        "split": path.split("/")[1],
        "group": facts["group"],
        "frames": annotation.counts()["frames"],
        "success": facts["success"],
        "instruction": annotation.receipts[WHOLE].values["instruction"],
        "annotation": path,
    }


def _sample_list(windows: dict[int, int], seed: int) -> Iterator[str]:
    """A JSON list of every (episode, start), shuffled, in pieces: DROID has some nine million."""
    ids = np.array(sorted(windows), np.int64)
    firsts = np.cumsum([0, *(windows[number] for number in ids.tolist())])
    owners = np.repeat(np.arange(len(ids), dtype=np.int32), np.diff(firsts))
    # Unlike Generator, RandomState gives the same order in every NumPy release.
    order = np.random.RandomState(divmod(seed, 2**32)).permutation(len(owners))
    yield "["
    for start in range(0, len(order), _SAMPLES_PER_WRITE):
        chosen = order[start : start + _SAMPLES_PER_WRITE]
        episodes = owners[chosen]
        pairs = zip(ids[episodes].tolist(), (chosen - firsts[episodes]).tolist(), strict=True)
        yield ",\n" if start else "\n"
        yield ",\n".join([f'{{"episode_id": {number}, "frame_ids": [{frame}]}}' for number, frame in pairs])
    yield "\n]\n"
