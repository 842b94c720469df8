"""Makes `expected.json`: `python -m robo_assets_tests.drop_in.expected`, with the old scripts in `../shared`.

It runs those scripts, unchanged, on the generated raw data that `releases/0.1.0` holds, and keeps what they give,
as types, shapes and digests. LAION's crop and resize come from `load_reference`'s stand-ins
for albumentations, which call OpenCV as it does.
"""

import hashlib
import json
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from robo_assets_tests.datasets.rh20t.scenes import examples
from robo_assets_tests.support import ROOT, SHARED

EXPECTED = Path(__file__).with_name("expected.json")
CROP = {"size": 64, "random_crop": False, "min_crop_f": 0.75, "max_crop_f": 0.75}
LAION_SHARD = "part-0/00000"


def unpack_raw(folder):
    with tarfile.open(ROOT / "robo_assets_tests/releases/0.1.0/project.tar.xz") as archive:
        archive.extractall(folder, [member for member in archive if member.name.startswith("raw/")], filter="data")
    return folder / "raw"


def digest(value):
    array = np.asarray(value)
    return f"{array.dtype}{list(array.shape)} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"


def episodes(folder):
    """What TensorFlow finds in each file. The script keeps the velocities that follow a 7-joint arm's angles."""
    import tensorflow as tf

    def column(steps, name):
        stored = [step[name].bytes_list.value[0] for step in steps]
        if name in ("image", "instruction"):
            return digest(np.frombuffer(b"".join(stored), np.uint8))
        proto = tf.compat.v1.make_tensor_proto(0)
        return digest([tf.make_ndarray(proto.FromString(each))[:7].astype(np.float32) for each in stored])

    found = {}
    for path in sorted(folder.rglob("*.tfrecord")):
        steps = examples(path)
        ends = [step["terminate_episode"].int64_list.value[0] for step in steps]
        columns = {name: column(steps, name) for name in sorted(set(steps[0]) - {"terminate_episode"})}
        found[str(path.relative_to(folder))] = columns | {"terminate_episode": str(ends)}
    return found


def frames(reader):
    return {reader.sample_id(index): digest(reader[index]) for index in range(len(reader))}


def picture(example):
    return f"{digest(example['jpg'])} {example['txt']}"


def main():
    from robo_assets_tests.readers.images.baselines import load_reference

    folder, scripts = Path(tempfile.mkdtemp()), SHARED / "reference"
    raw, rh20t, work = unpack_raw(folder), folder / "datasets/rh20t", folder / "work"
    rh20t.mkdir(parents=True)
    work.mkdir()
    (raw / "rh20t/task_description.json").rename(work / "instruction.json")
    (raw / "rh20t").rename(rh20t / "raw_data")
    subprocess.run([sys.executable, scripts / "rh20t_to_tfrecords.py"], cwd=work, check=True)
    # The rows of that shard are all good, so the script swaps none for a random one.
    entries = [[str(raw / f"laion/{LAION_SHARD}.parquet")] * 2 + [row] for row in range(12)]
    (work / "data_info.json").write_text(json.dumps(entries))
    laion = load_reference(scripts / "laion_dataset.py").LAIONBase(str(work), **CROP)
    tactile = load_reference(scripts / "tactile_dataset.py").TactileParquetDataset(raw / "tactile", image_size=48)
    expected = {
        "rh20t": episodes(rh20t / "tfrecords"),
        "laion": [picture(laion[row]) for row in range(len(entries))],
        "tactile": frames(tactile),
    }
    EXPECTED.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
