"""Runs beside TFDS. For each line that names a file and a request, pickles the answer there."""

import json
import pickle
import sys
import traceback

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from tensorflow_datasets.core.utils import gcs_utils

gcs_utils._is_gcs_disabled = True


def read(data_dir, name, skip_decoding):
    builder = tfds.builder(name, data_dir=data_dir)
    in_order = tfds.ReadConfig(interleave_cycle_length=1)
    decoders = {"steps": tfds.decode.SkipDecoding()} if skip_decoding else None
    splits = {}
    for split in builder.info.splits:
        episodes = builder.as_dataset(split=split, decoders=decoders, read_config=in_order)
        splits[split] = [dict(flat(episode)) for episode in episodes]
    return {"splits": splits, "metadata": dict((builder.info.metadata or {}).items())}


def names():
    return {"names": tfds.list_builders(with_community_datasets=False)}


def flat(tree, path=""):
    for name, value in tree.items():
        if isinstance(value, tf.data.Dataset):
            value = tf.nest.map_structure(lambda *rows: stacked(rows), *value)
        yield from flat(value, f"{path}{name}/") if isinstance(value, dict) else [(path + name, value.numpy())]


def stacked(rows):
    return tf.stack(rows) if all(row.shape == rows[0].shape for row in rows) else tf.ragged.stack(rows)


class OddFeatures(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("2.1.0")

    def _info(self):
        kinds = tfds.features
        step = {
            "observation": {
                "image": kinds.Image(shape=(16, 24, 3)),
                "any_size": kinds.Image(shape=(None, None, 3), encoding_format="png"),
                "packed_image": kinds.Tensor(shape=(16, 24, 3), dtype=np.uint8, encoding="zlib"),
                "depth": kinds.Image(shape=(16, 24, 1), dtype=np.uint16),
                "state": kinds.Tensor(shape=(3,), dtype=np.float64),
                "clock": kinds.Tensor(shape=(), dtype=np.float64, encoding="bytes"),
                "clip_function/pose": kinds.Tensor(shape=(2, 2), dtype=np.float32, encoding="zlib"),
                "natural_language_instruction": tf.string,
            },
            "action": {"world_vector": kinds.Tensor(shape=(3,), dtype=np.float32), "rotation_delta": np.float32},
            "contacts": kinds.Sequence(np.int32),
            "serial": kinds.Scalar(np.uint64),
            "phase": kinds.ClassLabel(names=["reach", "grasp"]),
            "is_first": np.bool_,
        }
        metadata = {"success": np.bool_, "extrinsics": kinds.Tensor(shape=(2,), dtype=np.float32)}
        features = {"steps": kinds.Dataset(step), "episode_metadata": metadata, "episode_id": kinds.Text()}
        return tfds.core.DatasetInfo(builder=self, features=kinds.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        return {"train": self._generate_examples(range(3)), "test": self._generate_examples([3])}

    def _generate_examples(self, seeds):
        for seed in seeds:
            random, steps = np.random.default_rng(seed), []
            for row in range(3 + seed):
                pictures = random.integers(0, 256, (3, 16, 24, 3), np.uint8)
                observation = dict(zip(("image", "any_size", "packed_image"), pictures, strict=True)) | {
                    "depth": random.integers(0, 9000, (16, 24, 1), np.uint16),
                    "state": random.normal(size=3),
                    "clock": np.float64(1.7e9 + row / 30),
                    "clip_function/pose": random.random((2, 2), np.float32),
                    "natural_language_instruction": f"öffne Schublade {seed}",
                }
                action = {"world_vector": random.random(3, np.float32), "rotation_delta": row / 3}
                lists = {"contacts": [1] * row}
                scalars = {"serial": 2**63 + row, "phase": row % 2, "is_first": row == 0}
                steps.append({"observation": observation, "action": action} | lists | scalars)
            metadata = {"success": seed > 0, "extrinsics": [0.5, seed]}
            yield seed, {"steps": steps, "episode_metadata": metadata, "episode_id": f"e{seed}"}


def write(data_dir):
    builder = OddFeatures(data_dir=data_dir)
    builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return {}


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        file, request, *arguments = json.loads(line)
        try:
            found = {"read": read, "write": write, "names": names}[request](*arguments)
        except Exception:
            found = {"error": traceback.format_exc()}
        with open(file, "wb") as answer:
            pickle.dump(found, answer)
        print(file=answers, flush=True)
