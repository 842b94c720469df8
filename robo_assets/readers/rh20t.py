"""`tf.data` datasets over a built `rh20t` dataset."""

import os
import pickle
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from robo_assets.datasets.rh20t.loader_rules import JOINT_WIDTHS, OPTIONAL_WIDTHS
from robo_assets.datasets.rh20t.splits import file_list
from robo_assets.engine.errors import counted
from robo_assets.engine.files import read_text
from robo_assets.engine.split_rule import SPLITS
from robo_assets.readers.opened import NOT_BUILT, Opened

_OPEN_EPISODES = 32
_SHUFFLED_STEPS = 1024
_FEATURES = {
    **{name: tf.io.FixedLenFeature([], tf.string) for name in ("joint", "image", "instruction")},
    **{name: tf.io.FixedLenFeature([], tf.string, default_value="") for name in OPTIONAL_WIDTHS},
    "terminate_episode": tf.io.FixedLenFeature([], tf.int64),
}


def rh20t_episodes(
    out: str | Path,
    split: str = "train",
    *,
    seed: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    decode_images: bool = True,
) -> tf.data.Dataset:
    """A split's episodes as `{"id": ..., "steps": a dataset of its steps in order}`.

    A `seed` shuffles the episodes, anew on each pass. Each of `world_size` ranks gets its own share of them.
    """
    parse = partial(_parse_step, decode_images=decode_images)
    opened = Opened(Path(out).expanduser())
    return _files(opened, split, seed, rank, world_size).map(
        lambda episode, path: {"id": episode, "steps": _records(opened, path).map(parse)}
    )


def rh20t_steps(
    out: str | Path,
    split: str = "train",
    *,
    seed: int | None = None,
    rank: int = 0,
    world_size: int = 1,
    decode_images: bool = True,
) -> tf.data.Dataset:
    """A split's steps, each with its `episode` id. All have the same shapes, so any of them can share a batch.

    They come episode by episode, or with a `seed`, mixed from many episodes and anew on each pass.
    """
    opened = Opened(Path(out).expanduser())
    records = _files(opened, split, seed, rank, world_size).interleave(
        lambda episode, path: _records(opened, path).map(lambda record: (episode, record)),
        cycle_length=1 if seed is None else _OPEN_EPISODES,
    )
    if seed is not None:
        records = records.shuffle(_SHUFFLED_STEPS, seed)  # Before decoding, while a step is still small.
    return records.map(
        lambda episode, record: {"episode": episode, **_parse_step(record, decode_images)},
        num_parallel_calls=tf.data.AUTOTUNE,
        deterministic=True,
    )


def _records(opened: Opened, path: Any) -> tf.data.Dataset:
    """Looks at the file whenever it is about to be opened. Once open, it stays the same whatever takes its name."""
    state = pickle.dumps(opened)
    return tf.data.Dataset.from_tensors(path).flat_map(lambda name: tf.data.TFRecordDataset(_look(state, name)))


# Traced once, and kept: an episode's `steps` may outlive the dataset that it came from, and so that one's callbacks.
@partial(tf.function, input_signature=[tf.TensorSpec([], tf.string)] * 2, autograph=False)
def _look(opened: Any, path: Any) -> Any:
    # As a stateful operation, it would keep iterators from being checkpointed.
    return tf.ensure_shape(tf.numpy_function(_unchanged, [opened, path], tf.string, stateful=False), [])


def _unchanged(opened: bytes, path: bytes) -> bytes:
    pickle.loads(opened).require(os.fsdecode(path))
    return path


def _files(opened: Opened, split: str, seed: int | None, rank: int, world_size: int) -> tf.data.Dataset:
    """Pairs of an episode's id and its file."""
    if split not in SPLITS:
        raise ValueError(f"split is {split!r}; wanted one of {', '.join(SPLITS)}")
    if not 0 <= rank < world_size:
        raise ValueError(f"rank is {rank}; wanted at least 0 and less than world_size, which is {world_size}")
    root = opened.out
    listing = root / file_list(split)
    if not listing.is_file():
        raise FileNotFoundError(f"{listing} is missing: this is no `out` folder, or {NOT_BUILT}")
    with opened.reading(listing):
        paths = [line for line in read_text(listing).splitlines() if line.strip()]
    if len(paths) < world_size:
        found = counted(len(paths), "episodes")
        raise ValueError(f"{listing} lists {found}; wanted at least {world_size}, one for each rank")
    paths = paths[rank::world_size]
    ids = [path.removeprefix("tfrecords/").removesuffix(".tfrecord") for path in paths]
    files = tf.data.Dataset.from_tensor_slices((ids, [f"{root}/{path}" for path in paths]))
    return files if seed is None else files.shuffle(len(paths), seed)


def _parse_step(record: Any, decode_images: bool) -> dict[str, Any]:
    features = tf.io.parse_single_example(record, _FEATURES)
    joint, width = tf.io.parse_tensor(features["joint"], tf.float64), max(JOINT_WIDTHS)
    image = tf.ensure_shape(tf.io.parse_tensor(features["image"], tf.string), [])
    step = {
        "image": tf.io.decode_jpeg(image, channels=3) if decode_images else image,
        "instruction": tf.ensure_shape(tf.io.parse_tensor(features["instruction"], tf.string), []),
        "joint": tf.ensure_shape(tf.pad(joint, [[0, width - tf.size(joint)]]), [width]),
        "joint_count": tf.size(joint),
        "terminate_episode": features["terminate_episode"] != 0,
    }
    for name, width in OPTIONAL_WIDTHS.items():
        step[f"has_{name}"] = present = features[name] != ""
        stored = tf.where(present, features[name], tf.io.serialize_tensor(tf.zeros(width, tf.float64)))
        step[name] = tf.ensure_shape(tf.io.parse_tensor(stored, tf.float64), [width])
    return step
