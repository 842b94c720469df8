"""Runs beside LeRobot. For each line that names a dataset and a file, fetches every frame and pickles what it saw."""

import json
import pickle
import sys
import traceback

import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset


def read(root, every):
    dataset = LeRobotDataset("judged/dataset", root=root, video_backend="pyav")
    cameras, seen = dataset.meta.camera_keys, {}
    for index in range(len(dataset)):
        for key, value in dataset[index].items():
            if key not in cameras:
                seen.setdefault(key, []).append(np.asarray(value))
            elif key in getattr(dataset.meta, "depth_keys", ()):
                seen.setdefault(key, []).append(value.numpy())
            elif index % every == 0:
                seen.setdefault(key, []).append((value * 255).round().byte().permute(1, 2, 0).numpy())
    return {
        "rows": {key: values if key == "language_events" else np.stack(values) for key, values in seen.items()},
        "stats": {
            key: {label: np.asarray(at) for label, at in found.items()} for key, found in dataset.meta.stats.items()
        },
        "fps": dataset.fps,
        "episodes": dataset.num_episodes,
        "cameras": cameras,
    }


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        root, every, file = json.loads(line)
        try:
            found = read(root, every)
        except Exception:
            found = {"error": traceback.format_exc()}
        with open(file, "wb") as answer:
            pickle.dump(found, answer)
        print(file=answers, flush=True)
