import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import UsageError
from robo_assets.episodes.sources.search import Search
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.rlds_files import (
    DROID_CAMERAS,
    droid_episode,
    jpeg,
    moving_frames,
    plain_episode,
    write_rlds,
)
from robo_assets_tests.support import SHARED, build, configure, outcomes, published

SHARD = "cups-train.tfrecord-00000-of-00001"


def plain(count, **options):
    return [plain_episode(seed, **options) for seed in range(count)]


def faults(raw):
    table = open_episodes(raw).table()
    return table["fault"].dropna().to_dict() if "fault" in table else {}


def edit(path, change):
    value = json.loads(path.read_text())
    change(value)
    path.write_text(json.dumps(value))


def step_features(features):
    return features["featuresDict"]["features"]["steps"]["sequence"]["feature"]["featuresDict"]["features"]


def test_episodes_come_back_as_they_were_written_in_their_splits(tmp_path):
    written = plain(9)
    root = write_rlds(tmp_path, {"train": written[:6], "validation": written[6:8], "test": written[8:]})
    assert Search(tmp_path).datasets == {str(root.relative_to(tmp_path)): "rlds"}
    episodes = open_episodes(root)
    ids = [*(f"train-{at // 4}-{at % 4}" for at in range(6)), "validation-0-0", "validation-0-1", "test-0-0"]
    assert episodes.table().loc[ids, "split"].tolist() == ["train"] * 6 + ["val"] * 2 + ["test"]
    assert len(episodes) == 9 and episodes.schema.fps is None
    for seed, (name, source) in enumerate(zip(ids, written, strict=True)):
        episode = episodes[name]
        assert np.array_equal(episode.state, source["steps/observation/state"])
        assert np.array_equal(episode.action, source["steps/action"])
        assert episode.columns["is_last"].tolist() == [False] * 5 + [True]
        assert episode.instructions == source["steps/language_instruction"]
        assert episode.metadata == {"file_path": f"/recordings/{seed}.npy"}
        assert np.abs(np.array(list(episode.frames("image")), int) - moving_frames(seed, 6)).mean() < 2


def test_droid_has_its_own_state_and_says_in_its_paths_what_succeeded(tmp_path):
    written = [droid_episode(3), droid_episode(4)]
    episodes = open_episodes(root := write_rlds(tmp_path, {"train": written}, "droid"))
    assert tuple(episodes.schema.cameras) == DROID_CAMERAS and not episodes.schema.delta_actions
    state = np.hstack([written[0][f"steps/observation/{part}_position"] for part in ("cartesian", "gripper")])
    assert np.array_equal(episodes[0].state, state.astype(np.float32))
    assert episodes[0].columns["language_instruction_2"][0] == "Drop marker 3 into the pot"
    assert episodes.table()["success"].tolist() == [True, False]
    assert open_episodes(root, action_columns=["action_dict/joint_velocity"]).schema.delta_actions


def test_open_x_has_actions_in_parts_packed_tensors_and_some_cameras_in_bgr(tmp_path):
    episode, random = plain_episode(0), np.random.default_rng(0)
    episode["steps/observation/natural_language_instruction"] = episode.pop("steps/language_instruction")
    episode["steps/observation/hand_image"] = frames = moving_frames(1, 6)[..., ::-1]
    episode["steps/observation/count"] = counts = random.integers(-(2**62), 2**62, (6, 2))
    parts = {"world_vector": episode.pop("steps/action"), "rotation_delta": random.normal(size=(6, 3))}
    parts["open_gripper"] = np.arange(6) > 2
    episode |= {f"steps/action/{name}": values for name, values in parts.items()}
    encodings = {"steps/action/rotation_delta": "zlib", "steps/observation/hand_image": "bytes"}
    episodes = open_episodes(write_rlds(tmp_path, {"train": [episode]}, "berkeley_autolab_ur5", encodings=encodings))
    assert episodes.schema.delta_actions and episodes[0].instructions[0] == "stack the cups, try 0"
    assert np.array_equal(episodes[0].action, np.column_stack(list(parts.values())).astype(np.float32))
    assert np.array_equal(episodes[0].columns["action/rotation_delta"], parts["rotation_delta"])
    assert np.array_equal(episodes[0].columns["observation/count"], counts)
    assert np.array_equal(list(episodes[0].frames("hand_image")), frames[..., ::-1])
    assert not episodes.schema.cameras["image"].swap_colours


def test_an_instruction_may_be_spelled_in_integers(tmp_path):
    episode, text = plain_episode(0), "push the café cube"
    del episode["steps/language_instruction"]
    episode["steps/observation/instruction"] = np.array([list(text.encode().ljust(512, b"\0"))] * 6, np.int32)
    assert open_episodes(write_rlds(tmp_path, {"train": [episode]}))[0].instructions == [text] * 6


def test_what_cannot_be_carried_is_named(tmp_path):
    episode = plain_episode(0) | {
        "steps/observation/depth": [jpeg(np.full((32, 48), 900, np.uint16), "PNG")] * 6,
        "steps/observation/range": np.zeros((6, 70, 70), np.float32),
        "steps/points": np.zeros((6, 3), np.float32),
    }
    root = write_rlds(tmp_path / "raw", {"train": [episode]})
    edit(root / "features.json", lambda at: step_features(at)["points"]["tensor"]["shape"].update(dimensions=["-1"]))
    said = "\n".join(configure(EpisodesDataset, root, tmp_path / "out", fps=5).warnings())
    assert "observation/range (pictures that are neither" in said and "depth (depth, which `depth`" in said
    assert "points (its shape varies)" in said


def test_a_size_that_is_not_declared_is_taken_from_a_frame(tmp_path):
    def open_sides(features):
        image = step_features(features)["observation"]["featuresDict"]["features"]["image"]["image"]
        image["shape"]["dimensions"] = ["-1", "-1", "3"]

    edit((root := write_rlds(tmp_path, {"train": plain(1)})) / "features.json", open_sides)
    view = open_episodes(root).schema.cameras["image"]
    assert (view.height, view.width) == (32, 48)


def test_features_in_the_old_layout_mean_the_same(tmp_path):
    def old(node):
        name = node.pop("pythonClassName")
        ((kind, content),) = node.items()
        if kind == "featuresDict":
            content = {key: old(child) for key, child in content["features"].items()}
        elif kind == "sequence":
            content = {"feature": old(content["feature"]), "length": None}
        elif kind != "text":
            content = {"shape": list(map(int, content["shape"]["dimensions"])), "dtype": content["dtype"]}
        return {"type": name, "content": content}

    path = write_rlds(tmp_path, {"train": plain(1)}) / "features.json"
    wanted = open_episodes(tmp_path)
    fingerprint = wanted[0].fingerprint
    path.write_text(json.dumps(old(json.loads(path.read_text()))))
    assert (open_episodes(tmp_path).schema, open_episodes(tmp_path)[0].fingerprint) == (wanted.schema, fingerprint)


def test_json_that_an_editor_saved_reads_the_same(tmp_path):
    wanted = open_episodes(root := write_rlds(tmp_path, {"train": plain(2)})).table()
    for path in root.glob("*.json"):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert open_episodes(root).table().equals(wanted)


@pytest.mark.parametrize(
    ("place", "cause"), [(3, "its length, at byte"), (9, "its length, at byte"), (900, "its data fails its checksum")]
)
def test_a_changed_byte_costs_one_episode(tmp_path, place, cause):
    wanted = open_episodes(root := write_rlds(tmp_path, {"train": plain(4)})).table()["fingerprint"]
    data = bytearray((root / SHARD).read_bytes())
    data[16 + int.from_bytes(data[:8], "little") + place] ^= 1
    (root / SHARD).write_bytes(data)
    table = open_episodes(root).table()
    assert table["fingerprint"].dropna().to_dict() == wanted.drop("train-0-1").to_dict()
    assert table["fault"]["train-0-1"].startswith(f"{root / SHARD}, record 1: {cause}")


def test_a_cut_shard_costs_the_episodes_that_it_lost(tmp_path):
    shard = write_rlds(tmp_path, {"train": plain(4)}) / SHARD
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size * 5 // 8])
    found = faults(shard.parent)
    assert list(found) == ["train-0-2", "train-0-3"]
    assert all(str(shard) in fault and "cut short" in fault for fault in found.values())
    shard.write_text("version https://git-lfs.github.com/spec/v1\n")
    assert ["git lfs pull" in fault for fault in faults(shard.parent).values()] == [True] * 4


def test_wrong_shard_lengths_lose_nothing_in_silence(tmp_path):
    root = write_rlds(tmp_path, {"train": plain(8)})
    edit(root / "dataset_info.json", lambda info: info["splits"][0].update(shardLengths=["2", "5"]))
    ((name, fault),) = faults(root).items()
    assert len(open_episodes(root)) == 9 and name == "train-1-4" and "lists 5 records, and the file has 4" in fault


@pytest.mark.parametrize(
    ("path", "change", "cause"),
    [
        ("steps/action", lambda values: values[:-1], "steps/action has 15 values; wanted 6 rows of 3"),
        ("steps/action", lambda values: values * np.nan, "action is NaN in row 0"),
        ("steps/action", lambda values: ["up"] * 6, "does not hold the float32"),
        ("steps/observation/image", lambda files: files[:-1], "image has 5 rows; wanted 6"),
        ("steps/observation/state", None, "has no 'steps/observation/state'"),
        ("steps/language_instruction", lambda texts: [b"caf\xe9"] * 6, "wanted UTF-8 text"),
    ],
)
def test_an_episode_that_disagrees_with_its_features_is_named(tmp_path, path, change, cause):
    written = plain(3)
    values = written[1].pop(path)
    written[1] |= {path: change(values)} if change else {}
    ((name, fault),) = faults(write_rlds(tmp_path, {"train": written})).items()
    assert name == "train-0-1" and SHARD in fault and cause in fault


def test_a_huge_declared_shape_is_refused_before_it_is_unpacked(tmp_path):
    root = write_rlds(tmp_path, {"train": plain(1)}, encodings={"steps/action": "zlib"})
    edit(root / "features.json", lambda at: step_features(at)["action"]["tensor"]["shape"].update(dimensions=[10**11]))
    assert "declares the shape [6, 100000000000]" in faults(root)["train-0-0"]


@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("dataset_info.json", '"tfrecord"', '"array_record"', "has the fileFormat 'array_record'"),
        ("dataset_info.json", '"1"', '"99999999999"', r"dataset_info.json is not as TFDS writes it: .*<= 1000000"),
        ("dataset_info.json", '"cups"', '"../cups"', "stays inside its folder"),
        ("dataset_info.json", None, None, "dataset_info.json is missing"),
        ("features.json", None, None, "features.json is missing"),
        ("features.json", '"dtype"', '"kind"', "features.json is not as TFDS writes it: it lacks 'dtype'"),
    ],
)
def test_bad_metadata_stops_the_build_and_is_named(tmp_path, file, old, new, cause):
    path = write_rlds(tmp_path / "raw", {"train": plain(1)}) / file
    path.write_text(path.read_text().replace(old, new)) if old else path.unlink()
    with pytest.raises(UsageError, match=cause):
        build(configure(EpisodesDataset, tmp_path / "raw", tmp_path / "out", fps=5))


def test_tfds_datasets_of_other_things_are_passed_over(tmp_path):
    write_rlds(tmp_path, {"train": [{"label": np.int64(3)}]}, "mnist")
    assert Search(tmp_path).datasets == {}


def test_memory_does_not_grow_with_frames(tmp_path):
    noise = jpeg(np.random.default_rng(0).integers(0, 255, (180, 320, 3), np.uint8))
    episodes = open_episodes(write_rlds(tmp_path, {"train": [droid_episode(0, [[noise] * 100] * 3)]}))
    take = episodes[0].listed
    tracemalloc.start()
    with take.open() as episode:
        assert len({camera.digest() for camera in episode.cameras.values()}) == 1
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(noise) * 300 / 10


def test_one_changed_episode_of_a_shard_is_encoded_alone_and_a_missing_shard_is_told(tmp_path, monkeypatch):
    written = plain(6)
    root = write_rlds(tmp_path / "raw", {"train": written})
    dataset = configure(EpisodesDataset, root, tmp_path / "out", fps=5)
    assert outcomes(build(dataset), "videos") == (6, 0, 0, 0)
    with monkeypatch.context() as patch:
        patch.delattr("robo_assets.episodes.sources.rlds.source.list_records")
        assert outcomes(build(dataset.fresh()), "rows") == (0, 6, 0, 0)
    written[0] = plain_episode(9, rows=9)
    write_rlds(tmp_path / "raw", {"train": written})
    assert outcomes(build(dataset.fresh()), "videos") == (1, 5, 0, 0)
    build(configure(EpisodesDataset, root, tmp_path / "anew", fps=5))
    assert published(tmp_path / "out") == published(tmp_path / "anew")
    (root / "cups-train.tfrecord-00001-of-00002").unlink()
    partial = configure(EpisodesDataset, root, tmp_path / "partial", fps=5)
    assert outcomes(build(partial), "rows") == (4, 0, 2, 0)
    assert "missing are cups-train.tfrecord-00001-of-00002" in partial.warnings()[0]


@pytest.mark.reference
@pytest.mark.skipif(not (SHARED / "data/rlds_bridge").exists(), reason="needs the reference data")
def test_real_bridge_is_read_without_tensorflow():
    program = f"""
import sys
from robo_assets.readers.episodes import open_episodes
episodes = open_episodes({str(SHARED / "data/rlds_bridge")!r})
assert [len(episode) for episode in episodes] == [10] * 50 and episodes.schema.delta_actions
assert [next(episodes[0].frames(name)).any() for name in ("image_0", "image_3")] == [True, False]
assert "tensorflow" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
