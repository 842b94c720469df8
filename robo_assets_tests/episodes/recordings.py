"""A source of one's own for tests of outputs: a folder per episode, with `rows.npz` and a video per camera."""

import json
from contextlib import contextmanager
from fractions import Fraction

import av
import numpy as np
import pyarrow.parquet as pq

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import BadInput
from robo_assets.episodes.cameras import VideoCamera
from robo_assets.episodes.record import Episode, Feature, Meaning, Schema, View
from robo_assets.episodes.source import Ref, Source, chunk_of
from robo_assets.media.video.reader import Clip
from robo_assets.media.video.writer import write_video
from robo_assets_tests.support import configure

SOURCE = f"{__name__}:Recordings"
FPS, SIZE, CAMERAS = 15, (64, 96), ("front", "wrist")
H264 = "libx264", {"preset": "veryfast", "bf": "2", "g": "5"}
AV1 = "libsvtav1", {"preset": "12", "g": "2", "svtav1-params": "lp=1"}
COLUMNS = {
    "joints": Feature("float64", (3,)),
    "grip": Feature("float32"),
    "command": Feature("float32", (4,)),
    "pose": Feature("float32", (2, 3)),
    "contact": Feature("bool"),
    "phase": Feature("string"),
}


class Recordings(Source):
    @classmethod
    def recognises(cls, root):
        return (root / "robot.json").is_file()

    def schema(self):
        cameras, fps = dict.fromkeys(CAMERAS, View(*SIZE)), json.loads((self.root / "robot.json").read_text())["fps"]
        left_out, meanings = {"lidar": "it is ragged"}, {"command": Meaning(kinds=("absolute",) * 4)}
        return Schema(fps, COLUMNS, cameras, ("joints", "grip"), ("command",), left_out, True, meanings=meanings)

    def partitions(self):
        return sorted({chunk_of(int(folder.name)) for folder in self.root.glob("*/")})

    def episodes(self, partition):
        for name in sorted(folder.name for folder in self.root.glob("*/") if chunk_of(int(folder.name)) == partition):
            yield Ref(name, [f"{name}/rows.npz", *(f"{name}/{camera}.mp4" for camera in CAMERAS)])

    @contextmanager
    def open(self, ref, columns):
        try:
            rows = dict(np.load(self.root / ref.files[0]))
        except ValueError:
            raise BadInput(f"{self.root / ref.files[0]} holds no arrays") from None
        tasks, rows["phase"] = rows.pop("task").tolist(), rows["phase"].astype(object)
        cameras = {name: VideoCamera(Clip(self.root / ref.id / f"{name}.mp4", len(tasks))) for name in CAMERAS}
        yield Episode(rows, tasks, cameras, {"success": int(ref.id) % 2 == 0})


def record(raw, number, seed=None, codec=H264, fps=FPS, **changed):
    """Writes an episode, and returns its columns."""
    seed = number if seed is None else seed
    random, length, folder = np.random.default_rng(seed), 9 + seed % 5, raw / str(number)
    rows = {name: random.normal(size=(length, *at.shape)).astype(at.dtype) for name, at in list(COLUMNS.items())[:4]}
    rows |= {"contact": random.random(length) > 0.5, "phase": np.array([f"phase {at // 4}" for at in range(length)])}
    rows |= {"task": np.array([f"Räum <b>{seed % 3}</b> auf"] * 5 + ["put it down"] * (length - 5))} | changed
    folder.mkdir(parents=True, exist_ok=True)
    (raw / "robot.json").write_text(json.dumps({"fps": fps}))
    np.savez(folder / "rows.npz", **rows)
    for place, camera in enumerate(CAMERAS):
        write_video(folder / f"{camera}.mp4", pictures(2 * seed + place, length), Fraction(fps), *codec)
    return rows


def pictures(seed, length):
    """A white bar that moves 6 pixels a frame over a colour of its own, so that no frame passes for another."""
    frames = np.empty((length, *SIZE, 3), np.uint8)
    frames[:] = np.random.default_rng(seed).integers(20, 180, 3)
    for number, frame in enumerate(frames):
        frame[:, 6 * number : 6 * number + 12] = 250
    return frames


def recordings(raw, out, **settings):
    return configure(EpisodesDataset, raw, out, **{"source": SOURCE} | settings)


def decoded(path):
    with av.open(str(path)) as video:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def rows_of(root):
    """A LeRobot dataset's rows as its reader loads them: all files, in the order of their names."""
    tables = [pq.read_table(path).to_pydict() for path in sorted(root.glob("data/*/*.parquet"))]
    return {key: np.array([value for table in tables for value in table[key]]) for key in tables[0]}


def manifest_of(out):
    return pq.read_table(out / "manifest").to_pandas().set_index("id")
