import numpy as np
import pytest

from robo_assets.datasets.rh20t.loader_rules import read_steps
from robo_assets.engine.errors import BadInput
from robo_assets.formats.tfrecord import read_records, write_record
from robo_assets_tests.datasets.rh20t.scenes import examples

STEP = {"joint": np.arange(7.0), "image": b"\xff\xd8\xff\xd9", "instruction": b"", "terminate_episode": 0}
LAST = STEP | {"terminate_episode": 1}


def write(path, steps):
    with open(path, "wb") as file:
        for step in steps:
            write_record(file, step)
    return path


def write_with_tensorflow(path, step):
    import tensorflow as tf

    example = tf.train.Example()
    for name, value in step.items():
        if isinstance(value, int):
            example.features.feature[name].int64_list.value.append(value)
        else:
            example.features.feature[name].bytes_list.value.append(tf.io.serialize_tensor(value).numpy())
    with tf.io.TFRecordWriter(str(path)) as writer:
        writer.write(example.SerializeToString())
    return path


def test_tensorflow_and_we_read_and_write_the_same_records(tmp_path):
    theirs = write_with_tensorflow(tmp_path / "theirs", STEP)
    assert examples(write(tmp_path / "ours", [STEP])) == examples(theirs)
    np.testing.assert_equal(list(read_records(theirs)), [STEP])


def test_a_float32_tensor_is_refused(tmp_path):
    with pytest.raises(BadInput, match="'gripper' is not a float64 vector"):
        list(read_records(write_with_tensorflow(tmp_path / "theirs", STEP | {"gripper": [95.0, 65535, 1]})))


def test_every_cut_and_every_changed_byte_is_noticed(tmp_path):
    path = write(tmp_path / "episode", [STEP, LAST])
    whole = path.read_bytes()
    assert len(list(read_steps(path))) == 2
    for at in range(len(whole)):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x40]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            with pytest.raises(BadInput):
                list(read_steps(path))


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([LAST], "has 1 record;"),
        ([STEP, STEP], "terminate_episode"),
        ([LAST, LAST], "terminate_episode"),
        ([STEP, LAST | {"joint": np.zeros(14)}], "record 1: joint has 14 values; wanted 6 or 7"),
        ([STEP | {"tcp_base": np.zeros(6)}, LAST], "tcp_base has 6 values"),
        ([STEP | {"image": b"\xff\xd8"}, LAST], "not a whole JPEG"),
        ([STEP | {"instruction": 3}, LAST], "instruction is missing or of the wrong type"),
    ],
)
def test_the_loaders_rules(tmp_path, steps, message):
    with pytest.raises(BadInput, match=message):
        list(read_steps(write(tmp_path / "episode", steps)))
