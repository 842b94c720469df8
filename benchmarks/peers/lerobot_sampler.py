"""`lerobot_sampler.py ROUNDS ROOT...` prints how many samples a second `LeRobotDataset` fetches at random, as JSON.

It keeps to one core, since a trainer runs many loaders and a decoder's own threads would hide the cost. The datasets
take turns every few samples, so that a drift in the machine's speed falls on all alike.
"""

import json
import os
import sys
import time

import numpy as np
import torch
from lerobot.datasets.lerobot_dataset import LeRobotDataset

TURNS, SAMPLES_PER_TURN = 10, 10
# A turn ends early after this long, which spares the wait for a slow dataset.
SECONDS_PER_TURN = 0.2


def one_round(datasets, random):
    samples, seconds = dict.fromkeys(datasets, 0), dict.fromkeys(datasets, 0.0)
    for _ in range(TURNS):
        places = random.random(SAMPLES_PER_TURN)
        for root, dataset in datasets.items():
            started = time.process_time()
            for place in places:
                dataset[int(place * len(dataset))]
                samples[root] += 1
                if time.process_time() - started > SECONDS_PER_TURN:
                    break
            seconds[root] += time.process_time() - started
    return {root: samples[root] / seconds[root] for root in datasets}


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    torch.set_num_threads(1)
    rounds, *roots = sys.argv[1:]
    rates, random = {}, np.random.default_rng(0)
    for backend in ("pyav", "torchcodec"):
        datasets = {root: LeRobotDataset("a/b", root=root, video_backend=backend) for root in roots}
        for dataset in datasets.values():
            dataset[0]
        found = [one_round(datasets, random) for _ in range(int(rounds))]
        rates[backend] = {root: [each[root] for each in found] for root in roots}
    print(json.dumps(rates))
