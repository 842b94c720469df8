"""LeRobot's own writer with `streaming_encoding`, as a user's script calls it.

lerobot_writer.py jpegs EPISODE.pickle COUNT FPS OUT    one episode, COUNT times; it is spared the reading of RLDS
lerobot_writer.py zarr ROOT COUNT FPS OUT               the first COUNT episodes of a replay buffer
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
    cameras = [name for name, array in group["data"].arrays() if array.ndim == 4]
    for start, stop in pairwise([0, *group["meta/episode_ends"][:count]]):
        columns = {"observation.state": group["data/state"][start:stop], "action": group["data/action"][start:stop]}
        for name in cameras:
            columns[f"observation.images.{name}"] = group[f"data/{name}"][start:stop].astype(np.uint8)
        yield (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))


def feature(value):
    if value.ndim == 3:
        return {"dtype": "video", "shape": value.shape, "names": ["height", "width", "channels"]}
    return {"dtype": "float32", "shape": value.shape, "names": None}


if __name__ == "__main__":
    kind, source, count, fps, out = sys.argv[1:]
    episodes = {"jpegs": from_jpegs, "zarr": from_zarr}[kind]
    features = {key: feature(value) for key, value in next(next(episodes(source, 1))).items()}
    # With its default queue it drops the frames that come faster than a robot's.
    dataset = LeRobotDataset.create("a/b", int(fps), features, out, streaming_encoding=True, encoder_queue_maxsize=1000)
    for episode in episodes(source, int(count)):
        for frame in episode:
            dataset.add_frame(frame | {"task": "Move it."})
        dataset.save_episode()
    dataset.finalize()
