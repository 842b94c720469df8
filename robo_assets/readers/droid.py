"""Training windows over a `droid` or `ctrl_world` output, drawn as Ctrl-World's own loader draws them."""

import os
from pathlib import Path
from typing import TypedDict

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch.utils.data import Dataset

from robo_assets.engine.errors import UsageError
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.manifest import manifest_files
from robo_assets.episodes.outputs.ctrl_world.annotation import Annotation
from robo_assets.episodes.outputs.ctrl_world.layout import annotation_path, episode_number
from robo_assets.episodes.outputs.ctrl_world.lists import window_count
from robo_assets.episodes.outputs.ctrl_world.stats import STAT_FILE, read_stat
from robo_assets.readers.opened import NOT_BUILT, OPEN_AGAIN, Opened

_HISTORY_STRIDES_PER_STEP = 4
_STILL_HISTORY_SHARE = 0.15


class DroidWindow(TypedDict):
    latent: torch.Tensor
    """float32 [history + future, channels, cameras x height, width]: the cameras, one above another."""
    action: torch.Tensor
    """float32 [history + future, width]: the states at those frames, scaled by stat.json and clipped to [-1, 1]."""
    text: str


class DroidWindows(Dataset[DroidWindow]):
    """A sample for every window start of every episode in a split: the same set as `<split>_sample.json`.

    A window is `history` frames before the start, then `future` frames from it on. Frames outside the episode
    repeat its first or last. With `augment`, the future moves 1 or 2 frames at a time and the history 4 times
    that, or for 15% of samples not at all; the choice depends only on the seed, the epoch and the window.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        split: str = "train",
        *,
        history: int = 6,
        future: int = 5,
        augment: bool = True,
        seed: int = 0,
    ) -> None:
        if history < 0 or future < 1 or seed < 0:
            raise ValueError(f"history, future and seed are {history}, {future} and {seed}; wanted at least 0, 1 and 0")
        self._opened = Opened(Path(out).expanduser())
        self._out, self._split = self._opened.out, split
        self._history, self._future, self._augment, self._seed = history, future, augment, seed
        # Flat arrays, which forked workers share without copying.
        self._ids, self._frames = _read_episodes(self._opened, split)
        self._firsts = np.cumsum([0, *map(window_count, self._frames.tolist())])
        first = self._annotation(0)
        if not first.latent_videos:
            raise UsageError(f"{self._out} has no latents; build it with latents = true, which rebuilds no video")
        with self._opened.reading(self._out / STAT_FILE) as path:
            stat = read_stat(path, len(first.states[0]))
        self._low, self._range = np.array(stat.state_01), np.subtract(stat.state_99, stat.state_01)
        # In shared memory, so that it reaches a DataLoader's persistent workers.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Call it before each epoch to draw other strides."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __getitem__(self, index: int) -> DroidWindow:
        index = range(len(self))[index]
        position = int(np.searchsorted(self._firsts, index, side="right")) - 1
        episode, start = int(self._ids[position]), index - int(self._firsts[position])
        annotation = self._annotation(position)
        frames = np.clip(start + self._offsets(episode, start), 0, annotation.video_length - 1).tolist()
        views = [self._latents(file.latent_video_path, annotation.video_length) for file in annotation.latent_videos]
        states = np.array([annotation.states[frame] for frame in frames])
        scaled = np.clip(2 * (states - self._low) / (self._range + 1e-8) - 1, -1, 1)
        return {
            "latent": torch.cat([view[frames] for view in views], dim=2),
            "action": torch.from_numpy(scaled.astype(np.float32)),
            "text": annotation.texts[0],
        }

    def _offsets(self, episode: int, start: int) -> np.ndarray:
        stride, history_stride = 1, _HISTORY_STRIDES_PER_STEP
        if self._augment:
            random = np.random.default_rng([self._seed, int(self._epoch), episode, start])
            stride = int(random.integers(1, 3))
            history_stride *= stride if random.random() >= _STILL_HISTORY_SHARE else 0
        return np.concatenate([np.arange(-self._history, 0) * history_stride, np.arange(self._future) * stride])

    def _annotation(self, position: int) -> Annotation:
        with self._opened.reading(self._out / annotation_path(self._split, self._ids[position])) as path:
            annotation = msgspec.json.decode(path.read_bytes(), type=Annotation)
        listed = self._frames[position]
        if annotation.video_length != listed:
            raise ValueError(f"{path} has {annotation.video_length} frames, and the manifest {listed}; {OPEN_AGAIN}")
        return annotation

    def _latents(self, relative: str, frames: int) -> torch.Tensor:
        with self._opened.reading(self._out / relative) as path:
            # Mapped, so only the window's frames are read from disk.
            latents: torch.Tensor = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        if len(latents) != frames:
            raise ValueError(
                f"{self._out / relative} has {len(latents)} frames; wanted {frames}. Run `robo-assets verify`"
            )
        return latents


def _read_episodes(opened: Opened, split: str) -> tuple[np.ndarray, np.ndarray]:
    out, tables = opened.out, []
    for file in manifest_files(Layout(out)):
        with opened.reading(file):
            tables.append(pq.read_table(file, columns=["id", "split", "frames"]))
    if not tables:
        raise UsageError(f"{out} has no manifest: {NOT_BUILT}")
    table = pa.concat_tables(tables).to_pydict()
    rows = zip(table["id"], table["split"], table["frames"], strict=True)
    episodes = sorted((episode_number(name), frames) for name, own_split, frames in rows if own_split == split)
    if not episodes:
        raise UsageError(f"{out} has no episodes in {split!r}; it has {sorted(set(table['split']))}")
    return np.array([number for number, _ in episodes]), np.array([frames for _, frames in episodes])
