"""Writes RLDS datasets as TFDS does, with none of the package's code: for tests and benchmarks.

An episode is a dict from paths, such as "steps/observation/state" and "episode_metadata/file_path", to values: an
array of numbers, text, a list of texts, or a list of JPEG or PNG files.
"""

import io
import json
import struct
import zlib
from itertools import islice

import google_crc32c
import numpy as np
from PIL import Image

DROID_CAMERAS = ("exterior_image_1_left", "exterior_image_2_left", "wrist_image_left")


def jpeg(pixels, format="JPEG", **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), format, **{"quality": 95} | options)
    return file.getvalue()


def moving_frames(seed, rows, size=(32, 48)):
    """Smooth, with more red than blue, and a bar that moves."""
    down, across = np.mgrid[: size[0], : size[1]]
    frames = np.stack([160 + down * 60 // size[0], 60 + across * 60 // size[1], 20 + 0 * down + seed * 7 % 60], axis=-1)
    frames = np.tile(frames.astype(np.uint8), (rows, 1, 1, 1))
    for row, frame in enumerate(frames):
        frame[:, (seed + 2 * row) % size[1] :][:, :6] += 30
    return frames


def plain_episode(seed, rows=6, size=(32, 48)):
    """As the usual builder's template lays it out."""
    random = np.random.default_rng(seed)
    return _flags(rows) | {
        "steps/observation/image": list(map(jpeg, moving_frames(seed, rows, size))),
        "steps/observation/state": random.normal(size=(rows, 4)).astype(np.float32),
        "steps/action": random.normal(size=(rows, 3)).astype(np.float32),
        "steps/language_instruction": [f"stack the cups, try {seed}"] * rows,
        "episode_metadata/file_path": f"/recordings/{seed}.npy",
    }


def droid_episode(seed, frames=None, rows=6):
    """DROID's fields, with `frames`: a list of JPEG files for each of the three cameras."""
    frames = frames or [list(map(jpeg, moving_frames(seed + at, rows))) for at in range(3)]
    rows, random, episode = len(frames[0]), np.random.default_rng(seed), {}
    for part, width in (("cartesian", 6), ("joint", 7), ("gripper", 1)):
        for path in ("observation/{}_position", "action_dict/{}_position", "action_dict/{}_velocity"):
            episode[f"steps/{path.format(part)}"] = random.normal(0, 0.02, (rows, width)).cumsum(axis=0)
    action = [episode[f"steps/action_dict/{part}_position"] for part in ("cartesian", "gripper")]
    folder = f"/nfs/r2d2-data-full/LAB/{'failure' if seed % 5 == 4 else 'success'}/2023-07-07/{seed}"
    return {
        **_flags(rows),
        **episode,
        **{f"steps/observation/{name}": list(files) for name, files in zip(DROID_CAMERAS, frames, strict=True)},
        "steps/action": np.hstack(action),
        "steps/language_instruction": [f"Put marker {seed} in the pot"] * rows,
        "steps/language_instruction_2": [f"Drop marker {seed} into the pot"] * rows,
        "steps/language_instruction_3": [""] * rows,
        "episode_metadata/file_path": f"{folder}/trajectory.h5",
        "episode_metadata/recording_folderpath": f"{folder}/recordings/MP4",
    }


def write_rlds(data_dir, splits, name="cups", per_shard=4, encodings=None):
    """`splits` maps a split's name to episodes, which may be a generator. Returns `<data_dir>/<name>/1.0.0`.

    `encodings` maps a tensor's path to "bytes" or "zlib". The first episode declares the features.
    """
    folder, encodings, listed, first = data_dir / name / "1.0.0", encodings or {}, [], None
    folder.mkdir(parents=True, exist_ok=True)
    before = {path.name: path for path in folder.glob("*.tfrecord-*")}
    for split, episodes in splits.items():
        episodes, lengths, size = iter(episodes), [], 0
        while shard := list(islice(episodes, per_shard)):
            first, records = first or shard[0], [_example(episode, encodings) for episode in shard]
            (folder / f".{len(lengths)}").write_bytes(b"".join(map(_framed, records)))
            lengths.append(str(len(shard)))
            size += sum(map(len, records))
        for number in range(len(lengths)):
            written, final = folder / f".{number}", f"{name}-{split}.tfrecord-{number:05d}-of-{len(lengths):05d}"
            is_same = final in before and before.pop(final).read_bytes() == written.read_bytes()
            written.unlink() if is_same else written.replace(folder / final)
        listed.append({"name": split, "numBytes": str(size), "shardLengths": lengths})
    for path in before.values():
        path.unlink()
    info = {"name": name, "version": "1.0.0", "fileFormat": "tfrecord", "splits": listed}
    (folder / "dataset_info.json").write_text(json.dumps(info, indent=2))
    (folder / "features.json").write_text(json.dumps(_tree(first, encodings), indent=4))
    return folder


def _flags(rows):
    last = np.arange(rows) == rows - 1
    flags = {"is_first": last[::-1], "is_last": last, "is_terminal": last}
    flags |= {"reward": last.astype(np.float32), "discount": np.ones(rows, np.float32)}
    return {f"steps/{name}": values for name, values in flags.items()}


def _tree(episode, encodings, path=""):
    def node(name, **content):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{name}", **content}

    if path[:-1] not in episode:
        names = dict.fromkeys(key[len(path) :].split("/")[0] for key in episode if key.startswith(path))
        features = {name: _tree(episode, encodings, f"{path}{name}/") for name in names}
        tree = node("features_dict.FeaturesDict", featuresDict={"features": features})
        return node("dataset_feature.Dataset", sequence={"feature": tree, "length": "-1"}) if path == "steps/" else tree
    value = episode[path[:-1]][0] if path.startswith("steps/") else episode[path[:-1]]
    if isinstance(value, str):
        return node("text_feature.Text", text={})
    image = Image.open(io.BytesIO(value)) if isinstance(value, bytes) else None
    value = np.atleast_3d(image) if image else np.asarray(value)
    typed = {"shape": {"dimensions": list(map(str, value.shape))}, "dtype": value.dtype.name}
    if image:
        return node("image_feature.Image", image=typed | {"encodingFormat": image.format.lower()})
    return node("tensor_feature.Tensor", tensor=typed | {"encoding": encodings.get(path[:-1], "none")})


def _example(episode, encodings):
    entries = []
    for path, values in episode.items():
        if path in encodings:
            values = [(zlib.compress if encodings[path] == "zlib" else bytes)(row.tobytes()) for row in values]
        if isinstance(values, list | str):
            texts = [values] if isinstance(values, str) else values
            feature = _field(1, b"".join(_field(1, at.encode() if isinstance(at, str) else at) for at in texts))
        elif (values := np.ravel(values)).dtype.kind == "f":
            feature = _field(2, _field(1, values.astype("<f4").tobytes()))
        else:
            feature = _field(3, _field(1, b"".join(_varint(int(at) % 2**64) for at in values)))
        entries.append(_field(1, _field(1, path.encode()) + _field(2, feature)))
    return _field(1, b"".join(entries))


def _field(number, data):
    return bytes([number * 8 + 2]) + _varint(len(data)) + data


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _framed(data):
    def with_checksum(data):
        crc = google_crc32c.value(data)
        return data + struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) % 2**32)

    return with_checksum(struct.pack("<Q", len(data))) + with_checksum(data)
