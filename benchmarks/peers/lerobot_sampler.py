"""`lerobot_sampler.py ROOT` prints how many samples a second `LeRobotDataset` fetches at random."""

import sys
import time

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

if __name__ == "__main__":
    torch.set_num_threads(1)
    dataset = LeRobotDataset("a/b", root=sys.argv[1], video_backend="pyav")
    indices = np.random.default_rng(0).integers(len(dataset), size=150).tolist()
    dataset[0]
    started = time.perf_counter()
    for index in indices:
        dataset[index]
    print(len(indices) / (time.perf_counter() - started))
