"""LeRobot's own writer with `streaming_encoding`, as a user's script calls it.

lerobot_writer.py jpegs EPISODE.pickle COUNT OUT    one episode, COUNT times; it is spared the reading of RLDS
lerobot_writer.py zarr ROOT COUNT OUT               the first COUNT episodes of Push-T
"""

import pickle
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import simplejpeg
import zarr
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def from_jpegs(path, count):
    columns, cameras = pickle.loads(Path(path).read_bytes())
    for _ in range(count):
        yield (
            {key: values[row] for key, values in columns.items()}
            | {key: simplejpeg.decode_jpeg(files[row]) for key, files in cameras.items()}
            for row in range(len(columns["action"]))
        )


def from_zarr(path, count):
    group = zarr.open_group(path, mode="r")
    for start, stop in pairwise([0, *group["meta/episode_ends"][:count]]):
        state, action, frames = (group[f"data/{name}"][start:stop] for name in ("state", "action", "img"))
        keys = "observation.state", "action", "observation.images.img"
        yield (dict(zip(keys, row, strict=True)) for row in zip(state, action, frames.astype(np.uint8), strict=True))


def feature(value):
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": "float32", "shape": value.shape, "names": None}


if __name__ == "__main__":
    kind, source, count, out = sys.argv[1:]
    episodes, fps = {"jpegs": (from_jpegs, 15), "zarr": (from_zarr, 10)}[kind]
    features = {key: feature(value) for key, value in next(next(episodes(source, 1))).items()}
    # With its default queue it drops the frames that come faster than a robot's.
    dataset = LeRobotDataset.create("a/b", fps, features, out, streaming_encoding=True, encoder_queue_maxsize=1000)
    for episode in episodes(source, int(count)):
        for frame in episode:
            dataset.add_frame(frame | {"task": "Move it."})
        dataset.save_episode()
    dataset.finalize()
