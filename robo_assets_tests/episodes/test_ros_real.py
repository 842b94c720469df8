"""Real recordings. rosbags walks the files and the mcap packages decode: for each job, the one that we do not use."""

import json
from io import BytesIO

import numpy as np
import pytest
from mcap.records import Schema
from mcap_ros1.decoder import DecoderFactory as Ros1Decoders
from mcap_ros2.decoder import DecoderFactory as Ros2Decoders
from PIL import Image
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.episodes.sources.ros import pictures
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.support import SHARED

pytestmark = pytest.mark.reference
ROS = SHARED / "data/ros"


def messages_of(path, topic):
    """Each one's log time, and the message."""
    is_ros1 = path.suffix == ".bag"
    with (rosbag1 if is_ros1 else rosbag2).Reader(path) as reader:
        connections = [each for each in reader.connections if each.topic == topic]
        name, text = connections[0].msgtype, connections[0].msgdef.data
        text = text or get_typestore(Stores.ROS2_HUMBLE).generate_msgdef(name, ros_version=2)[0]
        kind = "ros1msg" if is_ros1 else "ros2msg"
        schema = Schema(id=1, name=name.replace("/msg/", "/"), encoding=kind, data=text.encode())
        decode = Ros1Decoders().decoder_for("ros1", schema) if is_ros1 else Ros2Decoders().decoder_for("cdr", schema)
        return [(time, decode(bytes(data))) for _, time, data in reader.messages(connections)]


def xyz(vector):
    return [vector.x, vector.y, vector.z]


@pytest.mark.parametrize(
    ("name", "column", "numbers", "by_stamps"),
    [
        ("mcap_sim_arm", "/joint_states.position", lambda message: message.position, False),
        ("db3_neato", "/robot1/cmd_vel.linear", lambda message: xyz(message.linear), False),
        ("db3_plotjuggler", "/pose.pose.position", lambda message: xyz(message.pose.position), True),
        ("ros1_compressed_chunks/example-bz2.bag", "/turtle1/pose.theta", lambda message: [message.theta], False),
        ("ros1_compressed_chunks/example-lz4.bag", "/turtle1/pose.x", lambda message: [message.x], False),
        ("ros1_camera_pose/tiny_svo.bag", "/Rig.pose.position", lambda message: xyz(message.pose.position), False),
        ("ros1_custom_types/fake_joint_state.bag", "/fake_joints_state.position", lambda m: m.position, True),
        ("ros1_custom_types/tilt_laser.bag", "/imu_data.angular_velocity", lambda m: xyz(m.angular_velocity), True),
    ],
)
def test_each_row_has_the_latest_value(name, column, numbers, by_stamps):
    (episode,) = open_episodes(ROS / name, fps=10, state_columns=[column], cameras=[])
    messages = messages_of(ROS / name, column.partition(".")[0])
    times = [time for time, _ in messages]
    if by_stamps:
        stamps = [each.header.stamp for _, each in messages]
        times = [each.to_nsec() if name.endswith(".bag") else each.sec * 10**9 + each.nanosec for each in stamps]
    latest = np.searchsorted(times, np.arange(times[0], times[-1] + 1, 10**8), side="right") - 1
    assert episode.columns[column].tolist() == [list(numbers(messages[number][1])) for number in latest]


def test_spots_pictures_are_the_same_however_they_are_stored():
    depths = []
    for path in sorted((ROS / "ros1_spot_images").glob("*.bag")):
        schema = open_episodes(path, fps=1).collection.own_schemas[""]
        for topic in schema.all_cameras:
            chosen = {"depth": [topic], "cameras": []} if topic in schema.depth else {"cameras": [topic]}
            with open_episodes(path, fps=1, **chosen)[0].listed.open() as episode:
                (frame,) = episode.cameras[topic].frames([0])
            ((_, message),) = messages_of(path, topic)
            if topic in schema.depth:
                depths.append(frame)
            elif path.stem == "raw":
                assert (frame == np.frombuffer(message.data, "u1").reshape(message.height, message.width, -1)).all()
            else:
                assert np.abs(frame.astype(int) - Image.open(BytesIO(message.data)).convert("RGB")).mean() < 1
    assert len(depths) == 3 and depths[0].max() == 4820 and all((each == depths[0]).all() for each in depths)


def test_compressed_depth():
    folder = ROS / "compressed_depth_payloads"
    whole, inverse = (
        pictures.depth({"format": f"{kind}; compressedDepth", "data": (folder / name).read_bytes()})
        for kind, name in (("16UC1", "compressed-depth-16uc1.bin"), ("32FC1", "compressed-depth-32fc1.bin"))
    )
    assert whole[0, :2].tolist() == [3524, 3565] and inverse.ravel().tolist() == [105, 51]


def test_what_cannot_be_converted_has_its_true_cause():
    with pytest.raises(UsageError, match="holds no message"):
        open_episodes(ROS / "ros1_compressed_chunks/no-messages.bag")
    turtle = {"fps": 10, "state_columns": ["/turtle1/pose"], "action_columns": ["/turtle1/cmd_vel"]}
    with pytest.raises(BadInput, match="/turtle1/cmd_vel has a gap"):
        len(open_episodes(ROS / "ros1_compressed_chunks/example-lz4.bag", **turtle)[0])


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("ros2_split/mcap", 6074),
        ("ros2_split/sqlite3", 6074),
        ("ros2_zstd/mcap", 6),
        ("ros2_zstd/db3", 6),
        ("mcap_message_zstd", 2),
        ("ros1_custom_types/tilt_laser.bag", 4093),
    ],
)
def test_inspect_counts_every_message(tmp_path, name, messages):
    said = run("inspect", ROS / name, "--sheet", tmp_path / "sheet.jpg", "--json").stdout
    (topics,) = json.loads(said)["topics"].values()
    assert sum(topic["messages"] for topic in topics.values()) == messages
