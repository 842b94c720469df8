"""Bags for tests, written by rosbags and mcap. Every value says which joint and which moment it is of."""

import os
from io import BytesIO
from pathlib import Path

import numpy as np
from mcap.writer import CompressionType
from mcap.writer import Writer as McapWriter
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

START, MS = 1_700_000_000 * 10**9, 10**6
JOINTS = ["shoulder", "elbow", "finger"]
STATE, CAMERA = "/joint_states.position", "/cam/compressed"


def value_of(joint, ms):
    return 100_000 * JOINTS.index(joint) + ms


def joints(ms, names=JOINTS, topic="/joint_states", **changed):
    """A message is its topic, its type, its log time and its fields. `stamp` is in milliseconds too, or None for 0."""
    position = np.array([value_of(name, ms) for name in names], float)
    fields = {"stamp": ms, "name": list(names), "position": position, "velocity": np.empty(0), "effort": np.empty(0)}
    return topic, "sensor_msgs/msg/JointState", ms, fields | changed


def grey(ms):
    return np.full((32, 48, 3), ms // 100 * 8 % 256, np.uint8)


def times_shown(frames):
    return [round(frame.mean() / 8) * 100 for frame in frames]


def encoded(pixels, kind="JPEG"):
    Image.fromarray(pixels).save(file := BytesIO(), kind)
    return file.getvalue()


def picture(ms, data=None, stated="jpeg", topic=CAMERA):
    data = np.frombuffer(data or encoded(grey(ms)), np.uint8)
    return topic, "sensor_msgs/msg/CompressedImage", ms, {"stamp": ms, "format": stated, "data": data}


def raw_picture(ms, pixels, encoding, topic="/raw", padding=0):
    rows = np.pad(pixels.reshape(len(pixels), -1).view(np.uint8), [(0, 0), (0, padding)])
    fields = {"stamp": ms, "height": len(pixels), "width": pixels.shape[1], "encoding": encoding, "step": rows.shape[1]}
    fields |= {"is_bigendian": int(pixels.dtype.byteorder == ">"), "data": rows.ravel()}
    return topic, "sensor_msgs/msg/Image", ms, fields


def plain(ms, topic, data):
    kind = {str: "String", bool: "Bool", int: "Int32", float: "Float64"}[type(data)]
    return topic, f"std_msgs/msg/{kind}", ms, {"data": data}


def session(end=1000):
    return [*map(joints, range(0, end + 1, 10)), *map(picture, range(0, end + 1, 100))]


def serialised(messages, store, is_ros1=False):
    for topic, kind, ms, given in sorted(messages, key=lambda message: message[2]):
        fields = dict(given)
        if "stamp" in fields:
            stamp = fields.pop("stamp")
            time = store.types["builtin_interfaces/msg/Time"](
                *divmod(0 if stamp is None else START + stamp * MS, 10**9)
            )
            fields["header"] = store.types["std_msgs/msg/Header"](*[0] * is_ros1, time, "")
        serialise = store.serialize_ros1 if is_ros1 else store.serialize_cdr
        yield topic, kind, START + ms * MS, bytes(serialise(store.types[kind](**fields), kind))


def write_mcap(path, messages, compression="ZSTD", is_ros1=False, chunk_size=2000):
    store, channels = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE), {}
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        writer = McapWriter(file, chunk_size, CompressionType[compression or "NONE"], use_chunking=bool(compression))
        writer.start("ros1" if is_ros1 else "ros2")
        for topic, kind, time, data in serialised(messages, store, is_ros1):
            if topic not in channels:
                text = store.generate_msgdef(kind, ros_version=1 if is_ros1 else 2)[0].encode()
                schema = writer.register_schema(kind, "ros1msg" if is_ros1 else "ros2msg", text)
                channels[topic] = writer.register_channel(topic, "ros1" if is_ros1 else "cdr", schema)
            writer.add_message(channels[topic], time, data, time)
        writer.finish()
    return path


def write_ros1(path, messages, compression=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    writer = rosbag1.Writer(path)
    writer.chunk_threshold = 4000
    if compression:
        writer.set_compression(rosbag1.Writer.CompressionFormat[compression])
    return _fill(writer, path, messages, get_typestore(Stores.ROS1_NOETIC), True)


def write_ros2(path, messages, storage="SQLITE3", mode=None, store=None):
    writer = rosbag2.Writer(path, version=9, storage_plugin=rosbag2.StoragePlugin[storage])
    if mode:
        writer.set_compression(rosbag2.CompressionMode[mode], rosbag2.CompressionFormat.ZSTD)
    return _fill(writer, path, messages, store or get_typestore(Stores.ROS2_HUMBLE), False)


def _fill(writer, path, messages, store, is_ros1):
    connections = {}
    with writer:
        for topic, kind, time, data in serialised(messages, store, is_ros1):
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            writer.write(connections[topic], time, data)
    return path


def abandon(path):
    """Its recorder died long ago."""
    for file in [path, *Path(path).rglob("*")]:
        os.utime(file, (1e9, 1e9))
    return path
