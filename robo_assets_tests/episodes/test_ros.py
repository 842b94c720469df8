import base64
import json
import shlex
import shutil
import sqlite3
import struct
from collections import Counter
from contextlib import closing
from fractions import Fraction

import av
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, timestamp_pb2
from hypothesis import given, settings
from hypothesis import strategies as st
from mcap.writer import Writer as McapWriter
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.datasets.episodes.sample_bags import write_sample_bags
from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.episodes.sources.ros.container import Container
from robo_assets.episodes.sources.ros.timing import windows
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.cli.conftest import run
from robo_assets_tests.episodes.bags import (
    CAMERA,
    JOINTS,
    MS,
    START,
    STATE,
    abandon,
    encoded,
    grey,
    joints,
    picture,
    plain,
    raw_picture,
    session,
    times_shown,
    value_of,
    write_mcap,
    write_ros1,
    write_ros2,
)
from robo_assets_tests.episodes.recordings import decoded, manifest_of, rows_of
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import build, configure, outcomes, published, without_start_up_costs

TICKS = list(range(0, 1001, 100))
WRITERS = {
    "ros1": lambda raw, messages: write_ros1(raw / "take.bag", messages),
    "ros1 bz2": lambda raw, messages: write_ros1(raw / "take.bag", messages, "BZ2"),
    "ros1 lz4": lambda raw, messages: write_ros1(raw / "take.bag", messages, "LZ4"),
    "mcap zstd": lambda raw, messages: write_mcap(raw / "take.mcap", messages),
    "mcap lz4 ros1": lambda raw, messages: write_mcap(raw / "take.mcap", messages, "LZ4", is_ros1=True),
    "mcap plain": lambda raw, messages: write_mcap(raw / "take.mcap", messages, "NONE"),
    "mcap unchunked": lambda raw, messages: write_mcap(raw / "take.mcap", messages, None),
    "ros2 db3": lambda raw, messages: write_ros2(raw / "take", messages),
    "ros2 file": lambda raw, messages: write_ros2(raw / "take", messages, mode="FILE"),
    "ros2 message": lambda raw, messages: write_ros2(raw / "take", messages, "MCAP", "MESSAGE"),
}


def episodes_of(raw, **given):
    return open_episodes(raw, **{"fps": 10} | given)


def one(tmp_path, messages, **given):
    (episode,) = episodes_of(write_mcap(tmp_path / "take.mcap", messages), **given)
    return episode


def notes_of(episode):
    with episode.listed.open() as opened:
        return " ".join(opened.notes)


def convert(raw, out, **given):
    return build(configure(EpisodesDataset, raw, out, **{"fps": 10, "action_columns": []} | given))


def assert_rows(episode, ticks):
    assert episode.state.tolist() == [[value_of(joint, ms) for joint in JOINTS] for ms in ticks]
    assert times_shown(episode.frames(CAMERA)) == list(ticks)


@pytest.mark.parametrize("kind", WRITERS)
def test_every_container_gives_the_same_episode(tmp_path, kind):
    WRITERS[kind](tmp_path, [*session(), plain(5, "/task", "Wave.")])
    before = published(tmp_path)
    (episode,) = episodes_of(tmp_path)
    assert_rows(episode, TICKS)
    assert (episode.id, episode.state_names, set(episode.instructions)) == ("take", JOINTS, {"Wave."})
    assert not notes_of(episode) and published(tmp_path) == before


@settings(max_examples=30, deadline=None)
@given(st.integers(0, 2**32), st.sampled_from([40, 75]), st.sampled_from([10, 25]))
def test_no_row_uses_the_future_a_stale_sample_or_another_joints_value(tmp_path_factory, seed, max_age, fps):
    random, messages, spoken = np.random.default_rng(seed), [], {}
    for names, beat in ((JOINTS[:2], 10), (JOINTS[2:], 25)):
        times = np.arange(random.integers(60), 1200, beat)
        times += random.integers(beat // 2, size=len(times))
        silence = random.integers(300, 900)
        is_heard = (random.random(len(times)) > 0.1) & ((times < silence) | (times > silence + random.integers(200)))
        spoken |= dict.fromkeys(names, times[is_heard])
        for ms in times[is_heard].tolist():
            topic, kind, _, fields = joints(ms, random.permutation(names).tolist())
            messages.append((topic, kind, ms + 3 * beat, fields))
    wanted = {}
    for tick in range(max(t[0] for t in spoken.values()), min(t[-1] for t in spoken.values()) + 1, 1000 // fps):
        latest = {joint: times[times <= tick][-1] for joint, times in spoken.items()}
        if tick - min(latest.values()) <= max_age:
            wanted[tick] = {joint: value_of(joint, ms) for joint, ms in latest.items()}
    step, found = 1000 // fps, {}
    path = write_mcap(tmp_path_factory.mktemp("bag") / "take.mcap", messages)
    for episode in episodes_of(path, fps=fps, max_age_ms=max_age, on_gap="cut"):
        start = (episode.metadata["start_ns"] - START) // MS
        for row, values in enumerate(episode.state.tolist()):
            found[start + row * step] = dict(zip(episode.state_names, values, strict=True))
    assert found == {tick: row for tick, row in wanted.items() if {tick - step, tick + step} & wanted.keys()}


def test_a_gap_rejects_or_cuts_and_a_topic_sent_on_change_has_none(tmp_path):
    messages = [each for each in session() if each[0] != CAMERA or not 300 < each[2] < 800]
    with pytest.raises(BadInput, match=f"{CAMERA} has a gap, and is 400 ms old 0.70 s into"):
        len(one(tmp_path, messages))
    first, second = episodes_of(tmp_path, on_gap="cut", max_age_ms=50)
    assert_rows(first, TICKS[:4])
    assert_rows(second, TICKS[8:])
    assert one(tmp_path, messages, max_age_ms=500).metadata["sync"][CAMERA] == {"age_ms": 400, "dropped_frames": 4}
    grips = [*session(), plain(0, "/grip", 0.0), plain(450, "/grip", 1.0)]
    episode = one(tmp_path, grips, action_columns=["/grip.data"], on_change_topics=["/grip"])
    assert episode.action.ravel().tolist() == [0] * 5 + [1] * 6 and "log times for /grip.data" in notes_of(episode)


@pytest.mark.parametrize(
    ("stamp", "cause"),
    [
        (lambda ms: ms - 10**7, "another clock"),
        (lambda ms: ms - 50 * (ms == 500), "go backwards"),
        (lambda ms: None if ms == 500 else ms, "sometimes 0"),
    ],
)
def test_unsound_stamps_give_way_to_log_times(tmp_path, stamp, cause):
    episode = one(tmp_path, [*(joints(ms, stamp=stamp(ms)) for ms in range(0, 1001, 10)), *map(picture, TICKS)])
    assert_rows(episode, TICKS)
    assert "log times" in notes_of(episode) and cause in notes_of(episode)


def test_a_camera_that_dies_is_said_to_have(tmp_path):
    assert f"{CAMERA} stops well before" in notes_of(one(tmp_path, [*session(), *map(joints, range(1010, 3000, 10))]))


def test_markers_cut_a_recording_and_each_part_has_its_task(tmp_path):
    words = {100: "start", 350: "success", 400: "start", 500: "discard", 700: "start"}
    markers = [plain(ms, "/episode", word) for ms, word in words.items()]
    tasks = [plain(0, "/said", "Up."), plain(600, "/said", "Down.")]
    path = write_mcap(tmp_path / "take.mcap", [*session(), *markers, *tasks])
    first, second = episodes_of(path, marker_topic="/episode", instruction_topic="/said")
    assert_rows(first, TICKS[1:4])
    assert_rows(second, TICKS[7:])
    assert (first.id, first.metadata["success"], first.instructions[0]) == ("take/0", True, "Up.")
    assert second.instructions[0] == "Down."


@pytest.mark.parametrize(
    ("values", "spans"),
    [
        ([False, True, True, False, True, False], [(1, 2), (4, 4)]),
        ([3, 3, 4, 4, -1], [(0, 1), (2, 3)]),
        (["recording", "recording", "idle", "next", "next", "stop_recording"], [(0, 1), (3, 3), (4, 4)]),
    ],
)
def test_what_markers_mean(values, spans):
    assert [window[:2] for window in windows(list(enumerate(values)))] == spans


def test_any_field_of_a_custom_type_and_commands_in_the_states_order(tmp_path):
    text = "std_msgs/Header header\ngeometry_msgs/Twist twist\nfloat32[] pads\nbool closed\n"
    store = get_typestore(Stores.ROS2_HUMBLE)
    store.register(get_types_from_msg(text, "lab/msg/Hand"))
    vector, messages = store.types["geometry_msgs/msg/Vector3"], session()
    for ms in TICKS:
        twist = store.types["geometry_msgs/msg/Twist"](vector(ms, 1, 2), vector(3, 4, 5))
        point = store.types["trajectory_msgs/msg/JointTrajectoryPoint"](
            joints(ms, JOINTS[::-1])[3]["position"],
            *[np.empty(0)] * 3,
            store.types["builtin_interfaces/msg/Duration"](0, 0),
        )
        hand = {"stamp": ms, "twist": twist, "pads": np.array([7, ms], "f4"), "closed": ms > 500}
        plan = {"stamp": None, "joint_names": JOINTS[::-1], "points": [point]}
        messages += [("/hand", "lab/msg/Hand", ms, hand), ("/go", "trajectory_msgs/msg/JointTrajectory", ms, plan)]
    bag = write_ros2(tmp_path / "take", messages, store=store)
    columns = {"action_columns": ["/go.points.positions", "/hand.twist.linear"]}
    columns["other_columns"] = ["/hand.pads", "/hand.closed", f"{STATE}.elbow"]
    episodes = episodes_of(bag, **columns)
    (episode,) = episodes
    assert episode.action_names == [*JOINTS, "linear.x", "linear.y", "linear.z"]
    assert episodes.schema.kinds(episodes.schema.action) == ["absolute"] * 3 + ["velocity"] * 3
    assert np.array_equal(episode.action, np.hstack([episode.state, [[ms, 1, 2] for ms in TICKS]]))
    assert [episode.columns[name][6].tolist() for name in columns["other_columns"]] == [[7, 600], [1], [100_600]]
    with pytest.raises(UsageError, match=r"the nearest is '/hand\.pads'"):
        episodes_of(bag, state_columns=["/hand.pad"])
    with closing(sqlite3.connect(bag / "take.db3")) as database:
        database.execute("DROP TABLE message_definitions")
    with pytest.raises(UsageError, match="set `message_definitions`"):
        episodes_of(bag, **columns)
    (tmp_path / "src/lab/msg").mkdir(parents=True)
    (tmp_path / "src/lab/msg/Hand.msg").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert np.array_equal(episodes_of(bag, message_definitions=tmp_path / "src", **columns)[0].action, episode.action)


def h26x_packets(codec):
    encoder = av.CodecContext.create(codec, "w")
    encoder.width, encoder.height, encoder.pix_fmt, encoder.time_base = 128, 64, "yuv420p", Fraction(1, 10)
    own = "keyint=4:min-keyint=4:scenecut=0:bframes=0:repeat-headers=1"
    encoder.options = (
        {"x264-params": own} if codec == "libx264" else {"x265-params": f"{own}:log-level=none:pools=none"}
    )
    frames = [av.VideoFrame.from_ndarray(grey(ms)).reformat(128, 64) for ms in TICKS]
    return [bytes(packet) for frame in (*frames, None) for packet in encoder.encode(frame)]


@pytest.mark.parametrize(("codec", "stated"), [("libx264", "h264"), ("libx265", "h265")])
def test_json_and_protobuf_channels_with_video_that_starts_between_keyframes(tmp_path, codec, stated):
    files = descriptor_pb2.FileDescriptorSet()
    timestamp_pb2.DESCRIPTOR.CopyToProto(files.file.add())
    with (tmp_path / "take.mcap").open("wb") as file:
        writer = McapWriter(file)
        writer.start()
        schema = writer.register_schema("google.protobuf.Timestamp", "protobuf", files.SerializeToString())
        numbers, camera = writer.register_channel("arm", "protobuf", schema), writer.register_channel("eye", "json", 0)
        for ms, packet in list(zip(TICKS, h26x_packets(codec), strict=True))[1:]:
            time = START + ms * MS
            stamp = dict(zip(("sec", "nsec"), divmod(time, 10**9), strict=True))
            video = {"timestamp": stamp, "format": stated, "data": base64.b64encode(packet).decode()}
            writer.add_message(camera, time + 40 * MS, json.dumps(video).encode(), time)
            writer.add_message(numbers, time, timestamp_pb2.Timestamp(seconds=ms).SerializeToString(), time)
        writer.finish()
    (episode,) = episodes_of(tmp_path, state_columns=["arm.seconds", "arm.nanos"])
    assert episode.state.tolist() == [[ms, 0] for ms in TICKS[4:]]
    assert times_shown(episode.frames("eye")) == TICKS[4:] and times_shown(episode.frames("eye", 5)) == [400, 900]


def test_every_encoding_gives_true_colours(tmp_path):
    red = np.tile(np.array([200, 60, 20], np.uint8), (8, 8, 1))
    mosaic = np.tile(np.array([[200, 60], [60, 20]], np.uint8), (4, 4))
    messages = [
        raw_picture(0, red[..., ::-1].copy(), "bgr8", "/padded", padding=5),
        raw_picture(0, (red.astype("u2") << 8).astype(">u2"), "rgb16", "/big_endian"),
        raw_picture(0, mosaic, "bayer_rggb8", "/bayer"),
        raw_picture(0, np.tile(np.array([[90, 100], [192, 100]], np.uint8), (8, 4, 1)), "yuv422", "/uyvy"),
        picture(0, encoded(red), "rgb8; jpeg compressed bgr8", "/true"),
        picture(0, encoded(red[..., ::-1]), "rgb8; jpeg compressed rgb8", "/exchanged"),
    ]
    episode = one(tmp_path, messages)
    for topic, *_ in messages:
        assert np.abs(next(episode.frames(topic)).astype(int) - red).max() <= 3, topic


def test_every_form_of_depth_is_exact(tmp_path):
    wanted = np.array([[0, 0, 1000, 1001], [999, 0, 0, 0]], np.uint16)
    metres = np.where(wanted, wanted / 1000, np.nan).astype(">f4")
    # 2 holes, 3 readings (+1000, +1, -2), 3 holes and no reading.
    rvl = struct.pack("<12xIIII", 4, 2, 0x238AF323, 0x30000000)
    messages = [
        raw_picture(0, wanted, "16UC1", "/raw"),
        raw_picture(0, metres, "32FC1", "/metres"),
        picture(0, encoded(wanted, "PNG"), "16UC1; png compressed ", "/png"),
        picture(0, b"garbage here" + encoded(wanted, "PNG"), "16UC1; compressedDepth", "/packed"),
        picture(0, rvl, "16UC1; compressedDepth rvl", "/rvl"),
    ]
    with one(tmp_path, messages, depth=True).listed.open() as episode:
        found = {name: next(camera.frames([0])).tolist() for name, camera in episode.cameras.items()}
    assert found == {topic: wanted.tolist() for topic, *_ in messages}


@pytest.mark.parametrize("kind", [kind for kind in WRITERS if not kind.startswith("ros2")])
def test_a_file_that_was_cut_gives_what_is_whole_and_says_so(tmp_path, kind):
    path = WRITERS[kind](tmp_path, session(2000))
    whole, lengths = path.read_bytes(), []
    for share in (0.55, 0.7, 0.999):
        path.write_bytes(whole[: int(len(whole) * share)])
        (episode,) = episodes_of(abandon(path))
        assert_rows(episode, range(0, 100 * len(episode), 100))
        assert "unfinished" in notes_of(episode) or (kind.startswith("ros1") and len(episode) == 21)
        lengths.append(len(episode))
    assert lengths[0] < lengths[1] <= lengths[2] == 21


def test_an_active_bag_whose_last_chunk_claims_no_length(tmp_path):
    data = bytearray(write_ros1(tmp_path / "take.bag", session()).read_bytes())
    place = data.index(b"index_pos=") + 10
    data[place : place + 8] = bytes(8)
    place = data.rindex(b"size=") + 5
    end = place + 8 + int.from_bytes(data[place : place + 4], "little")
    data[place : place + 8] = bytes(8)
    (tmp_path / "take.bag").unlink()
    (tmp_path / "take.bag.active").write_bytes(data[:end])
    episodes = episodes_of(tmp_path)
    assert not episodes.ids and "still being written: take.bag.active" in str(list(episodes.collection.warnings()))
    (episode,) = episodes_of(abandon(tmp_path))
    assert_rows(episode, TICKS)
    assert episode.id == "take" and "unfinished" in notes_of(episode)


def test_rows_in_a_wal_file_count_and_no_raw_file_changes(tmp_path):
    live = write_ros2(tmp_path / "live", session()) / "live.db3"
    (raw := tmp_path / "take").mkdir()
    with closing(sqlite3.connect(live, isolation_level=None)) as database:
        late = database.execute("SELECT * FROM messages WHERE timestamp > ?", [START + 500 * MS]).fetchall()
        database.execute("DELETE FROM messages WHERE timestamp > ?", [START + 500 * MS])
        database.execute("PRAGMA journal_mode = WAL")
        database.executemany("INSERT INTO messages VALUES (?, ?, ?, ?)", late)
        for ending in ("", "-wal", "-shm"):
            shutil.copy(f"{live}{ending}", raw / f"take_0.db3{ending}")
    before = published(abandon(raw))
    (episode,) = episodes_of(raw)
    assert_rows(episode, TICKS)
    assert "side file" in notes_of(episode) and published(raw) == before


def test_a_database_that_was_copied_without_its_wal_file_is_not_silently_shorter(tmp_path):
    with closing(sqlite3.connect(write_ros2(tmp_path / "take", session()) / "take.db3")) as database, database:
        database.execute("DELETE FROM messages WHERE timestamp > ?", [START + 500 * MS])
    assert "fewer messages than metadata.yaml" in notes_of(episodes_of(tmp_path)[0])


def test_parts_are_one_recording_and_damage_costs_only_its_own(tmp_path):
    raw = tmp_path / "raw"
    for name in ("whole", "holed", "cut"):
        for part in range(3):
            write_mcap(raw / name / f"{name}_{part}.mcap", [each for each in session() if each[2] // 400 == part])
    (raw / "holed/holed_1.mcap").unlink()
    (raw / "cut/cut_1.mcap").write_bytes((raw / "cut/cut_1.mcap").read_bytes()[:900])
    flipped = write_mcap(raw / "flipped.mcap", session(), "NONE")
    flipped.write_bytes(flipped.read_bytes().replace(struct.pack("<d", 500), struct.pack("<d", 501)))
    write_mcap(raw / "lame.mcap", [*(joints(ms, JOINTS[:2]) for ms in TICKS), *map(picture, TICKS)])
    write_mcap(raw / "sound.mcap", session())
    report = convert(abandon(raw), tmp_path / "out")
    causes = {"holed": "lacks holed_1.mcap", "cut": "cut short", "flipped": "checksum", "lame": "never has finger"}
    reasons = {reject.item: reject.reason for reject in report.rejects}
    assert reasons.keys() == causes.keys() and all(causes[name] in reasons[name] for name in causes), reasons
    assert manifest_of(tmp_path / "out")["frames"].tolist() == [11, 11]


@pytest.mark.parametrize("output", ["lerobot", "rlds"])
def test_a_bag_without_commands_converts_once(tmp_path, output):
    write_mcap(tmp_path / "raw/take.mcap", session())
    given = {"output": output, "action_columns": None, "transforms": [{"use": "next_state"}]}
    assert convert(tmp_path / "raw", out := tmp_path / "out", **given).splits.sizes == {"train": 1}
    assert outcomes(convert(tmp_path / "raw", out, **given), "rows") == (0, 1, 0, 0)
    assert manifest_of(out)[["age_ms", "dropped_frames"]].to_numpy().tolist() == [[0, 0]]
    if output == "lerobot":
        assert [row[0] for row in rows_of(out)["action"]] == TICKS[1:]
        assert times_shown(decoded(next(out.glob("videos/*/*/*.mp4")))) == TICKS[:-1]


@pytest.mark.readers
def test_the_newest_lerobot_reads_a_bag_with_exact_depth(tmp_path):
    depth = np.random.default_rng(0).choice(np.array([0, 1, 437, 12_001, 65_535], "u2"), (len(TICKS), 32, 48))
    frames = [raw_picture(ms, frame, "16UC1", "/cam/depth") for ms, frame in zip(TICKS, depth, strict=True)]
    commands = [joints(ms, JOINTS[::-1], "/commands") for ms in TICKS]
    write_mcap(tmp_path / "raw/take.mcap", [*session(), *frames, *commands, plain(0, "/task", "Wave.")])
    convert(tmp_path / "raw", tmp_path / "out", depth=True, action_columns=["/commands.position"])
    rows = read_with_lerobot(tmp_path / "out", newest=True).rows
    assert np.array_equal(rows["observation.images.cam.depth"][:, 0], depth)
    assert times_shown(rows["observation.images.cam.compressed"]) == TICKS and set(rows["task"]) == {"Wave."}
    assert rows["action"].tolist() == [[value_of(joint, ms) for joint in JOINTS] for ms in TICKS]


def test_more_cameras_are_no_more_passes(tmp_path, monkeypatch):
    topics, noise = [f"/cam{number}" for number in range(4)], np.random.default_rng(0)
    messages = [
        raw_picture(ms, noise.integers(255, size=(32, 48), dtype="u1"), "mono8", topic)
        for ms in TICKS
        for topic in topics
    ]
    episode, sizes, read = one(tmp_path, messages), Counter(), Container.read
    len(episode)
    monkeypatch.setattr(Container, "read", lambda self, start, size: sizes.update(read=size) or read(self, start, size))
    with episode.listed.open() as opened:
        for topic, camera in opened.cameras.items():
            wanted = [fields["data"].tolist() for name, _, _, fields in messages if name == topic]
            assert [frame[..., 0].ravel().tolist() for frame in camera.frames(range(11))] == wanted
    assert sizes["read"] <= (tmp_path / "take.mcap").stat().st_size


def test_inspect_lists_the_topics_and_its_line_converts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sample_bags(tmp_path / "bags")
    found = json.loads(run("inspect", "bags", "--sheet", "sheet.jpg", "--json").stdout)
    topic = found["topics"]["push_0"]["/joint_states"]
    assert (topic["rate"], topic["gaps"], topic["joints"]) == (50, 0, ["slide_x", "slide_y"])
    said = run("inspect", "bags", "--sheet", "sheet.jpg").stdout
    assert "sensor_msgs/msg/CompressedImage" in said
    words = shlex.split(said.splitlines()[-1])
    with without_start_up_costs():
        run(*words[words.index("convert") :])
    rows = rows_of(next(tmp_path.glob("out/*")))
    assert np.array_equal(np.stack(rows["action"])[:15], np.stack(rows["observation.state"])[1:16])
