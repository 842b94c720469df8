"""The demo's pushing task as a robot would record it: ROS 2 bags, in which each topic has its own beat."""

from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from robo_assets.datasets.episodes.sample import push
from robo_assets.episodes.align import MILLISECOND, SECOND

_START = 1_750_000_000 * SECOND
_FRAME = SECOND // 10
_READINGS_PER_FRAME = 5
_JOINTS = ["slide_x", "slide_y"]

_Message = tuple[str, str, int, dict[str, Any]]
"""The topic, the type, the stamp and the other fields."""


def write_sample_bags(folder: Path) -> None:
    from rosbags.rosbag2 import StoragePlugin, Writer
    from rosbags.typesys import Stores, get_typestore

    store = get_typestore(Stores.ROS2_JAZZY)
    header, time = store.types["std_msgs/msg/Header"], store.types["builtin_interfaces/msg/Time"]
    folder.mkdir(parents=True)
    for seed in range(3):
        with Writer(folder / f"push_{seed}", version=9, storage_plugin=StoragePlugin.MCAP) as writer:
            connections = {}
            for topic, name, stamp, fields in sorted(_messages(seed), key=lambda message: message[2]):
                if topic not in connections:
                    connections[topic] = writer.add_connection(topic, name, typestore=store)
                stamped = {} if topic == "/task" else {"header": header(time(*divmod(stamp, SECOND)), "table")}
                data = store.serialize_cdr(store.types[name](**stamped, **fields), name)
                writer.write(connections[topic], stamp + 2 * MILLISECOND, data)


def _messages(seed: int) -> Iterator[_Message]:
    episode = push(seed)
    yield "/task", "std_msgs/msg/String", _START, {"data": "Push the block onto the target."}
    for row, (frame, here, there) in enumerate(zip(episode["top"], episode["state"], episode["action"], strict=True)):
        stamp, jpeg = _START + row * _FRAME, BytesIO()
        Image.fromarray(frame).save(jpeg, "JPEG", quality=95)
        picture = {"format": "rgb8; jpeg compressed bgr8", "data": np.frombuffer(jpeg.getvalue(), np.uint8)}
        yield "/top/compressed", "sensor_msgs/msg/CompressedImage", stamp, picture
        # The controller lists the joints in another order than the driver does.
        yield _joints("/joint_commands", stamp, _JOINTS[::-1], there[::-1])
        for step, place in enumerate(np.linspace(here[:2], there, _READINGS_PER_FRAME, endpoint=False)):
            yield _joints("/joint_states", stamp + step * _FRAME // _READINGS_PER_FRAME, _JOINTS, place)


def _joints(topic: str, stamp: int, names: list[str], place: np.ndarray) -> _Message:
    fields = {"name": names, "position": place.astype(np.float64), "velocity": np.empty(0), "effort": np.empty(0)}
    return topic, "sensor_msgs/msg/JointState", stamp, fields
