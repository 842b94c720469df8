import io
import json
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import BadInput, CheckFailed, UsageError
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.step import Job
from robo_assets.episodes.outputs.rlds import images, writer
from robo_assets.episodes.outputs.rlds.check import check_dataset
from robo_assets.formats.tfds import read_features
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.hdf5_files import write_libero
from robo_assets_tests.episodes.recordings import decoded, manifest_of, record, recordings
from robo_assets_tests.episodes.rlds_files import droid_episode, jpeg, moving_frames, plain_episode, write_rlds
from robo_assets_tests.support import build, configure, inspect, outcomes, published

FOLDER = "episodes/1.0.0"


@pytest.fixture
def raw(tmp_path):
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def from_rlds(raw, out, **settings):
    return configure(EpisodesDataset, raw, out, **{"output": "rlds", "fps": 5} | settings)


def trainers_files(out):
    return {name: data for name, data in published(out).items() if not name.startswith(".episodes")}


def stored_images(episode, camera):
    with episode.listed.open(()) as opened:
        return list(opened.cameras[camera].images(range(len(opened))))


def inodes(out):
    return {path.name: path.stat().st_ino for path in sorted((out / FOLDER).glob("*.tfrecord-*"))}


def test_every_column_is_carried_or_named_and_openvlas_statistics_are_those_of_train(raw, out):
    written = [record(raw, number) for number in range(3)]
    held_out = open_episodes(raw, source=recordings(raw, out).settings.source)[2].fingerprint
    report = build(dataset := recordings(raw, out, output="rlds", val_groups=[held_out]))
    assert "Not carried: lidar (it is ragged)" in report.all_warnings
    states = [np.column_stack([rows["joints"], rows["grip"]]).astype(np.float32) for rows in written]
    episodes = open_episodes(out / FOLDER)
    assert episodes.ids == ["train-0-0", "train-0-1", "val-0-0"] and episodes.schema.fps == 15
    for number, (episode, rows) in enumerate(zip(episodes, written, strict=True)):
        assert np.array_equal(episode.state, states[number]) and np.array_equal(episode.action, rows["command"])
        assert episode.columns.keys() == {"observation/state", "action", "pose", "contact", "phase"}
        assert all(np.array_equal(episode.columns[key], rows[key]) for key in ("pose", "contact", "phase"))
        assert episode.instructions == rows["task"].tolist() and episode.metadata == {"success": number != 1}
        frames = np.array(list(episode.frames("wrist")), int)
        assert np.abs(frames - decoded(raw / f"{number}/wrist.mp4")).mean() < 2
    found = json.loads((out / FOLDER / "dataset_statistics.json").read_text())
    assert (found["num_trajectories"], found["num_transitions"]) == (2, 19)
    for key, parts in (("proprio", states), ("action", [rows["command"] for rows in written])):
        values = np.vstack(parts[:2]).astype(float)
        wanted = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "max": values.max(0)}
        wanted |= {f"{letter}{at:02}": np.quantile(values, at / 100, 0) for letter in "qp" for at in (1, 99)}
        assert found[key].keys() == wanted.keys()
        np.testing.assert_allclose([found[key][label] for label in wanted], list(wanted.values()), rtol=1e-9)
    checked = [each for found in inspect(dataset, "images", pictures=1).values() for each in found.checks.values()]
    assert checked and not any(each.failures for each in checked)


def test_droid_keeps_its_jpegs_its_fields_and_its_splits(raw, out):
    written = [droid_episode(seed) for seed in range(3)]
    root = write_rlds(raw, {"train": written[:1], "validation": written[1:2], "test": written[2:]}, "droid")
    assert build(from_rlds(root, out)).steps["images"].counts == {"copied_frames": 54}
    source, episodes = open_episodes(root), open_episodes(out / FOLDER)
    assert episodes.ids == ["test-0-0", "train-0-0", "val-0-0"]
    for before, after in zip(source, episodes, strict=True):
        assert after.columns.keys() - before.columns.keys() == {"observation/state"}
        assert all(np.array_equal(after.columns[name], values) for name, values in before.columns.items())
        assert (after.metadata, after.fingerprint) == (before.metadata, before.fingerprint)
        assert stored_images(after, "wrist_image_left") == stored_images(before, "wrist_image_left")


def test_only_images_that_a_trainer_would_see_differently_are_encoded(raw, out):
    frame, turned = moving_frames(0, 1)[0], Image.Exif()
    turned[0x0112] = 3
    right = [jpeg(frame), jpeg(frame, progressive=True), jpeg(frame, "PNG")]
    wrong = [jpeg(frame[::-1, ::-1], exif=turned), jpeg(frame[..., 0]), jpeg(frame, "WEBP")]
    wrong += [jpeg(frame, "PNG", transparency=(0, 0, 0)), jpeg(np.dstack([frame, 0 * frame[..., 0] + 255]), "PNG")]
    wrong.append(right[0].replace(b"\xff\xda", b"stray\xff\xda"))
    written = [plain_episode(seed, rows=9) for seed in range(3)]
    written[0]["steps/observation/image"] = right + wrong
    written[1]["steps/observation/image"][4] = right[0][:-40]
    written[2]["steps/observation/image"][4] = jpeg(frame[:16])
    report = build(from_rlds(root := write_rlds(raw, {"train": written}), out, measure_pictures=False))
    reasons = {each.item: each.reason for each in report.steps["images"].rejects}
    assert "frame 4: the JPEG is cut short" in reasons["train-0-1"] and "frame of [16, 48]" in reasons["train-0-2"]
    (episode,) = open_episodes(out / FOLDER)
    files = stored_images(episode, "image")
    assert files[:3] == right and not {*files} & {*wrong}
    for file, wanted in zip(files, open_episodes(root)[0].frames("image"), strict=True):
        assert np.abs(np.array(Image.open(io.BytesIO(file)), int) - wanted).mean() < 2


def test_thinned_episodes_begin_and_end_anew(raw, out):
    root = write_rlds(raw, {"train": [source := plain_episode(0)]})
    build(from_rlds(root, out, frame_step=2, action_kinds="absolute"))
    (episode,) = episodes = open_episodes(out / FOLDER)
    assert episodes.schema.fps == 2.5 and np.array_equal(episode.action, source["steps/action"][::2])
    assert [episode.columns[name].tolist() for name in ("is_first", "is_last")] == [[1, 0, 0], [0, 0, 1]]
    assert stored_images(episode, "image") == source["steps/observation/image"][::2]
    build(from_rlds(root, out, size=[15, 21]))
    assert next(open_episodes(out / FOLDER)[0].frames("image")).shape == (15, 21, 3)


def test_filters_marks_and_trimming_apply_and_only_trimming_makes_images(raw, out):
    written = [plain_episode(seed, rows=rows) for seed, rows in [(0, 20), (1, 20), (1, 20), (2, 20), (3, 3)]]
    for path in ("steps/action", "steps/observation/state"):
        written[0][path][:10] = written[0][path][10]
    build(from_rlds(root := write_rlds(raw, {"train": written}), out))
    fingerprints = manifest_of(out).fingerprint.tolist()
    (out / "marks.txt").write_text(f'{fingerprints[1]} instruction "pour"\n{fingerprints[3]} exclude\n')
    settings = {"drop_duplicates": True, "limits": {"seconds": {"min": 1}}}
    assert outcomes(build(from_rlds(root, out, **settings)), "images")[0] == 0
    assert outcomes(build(from_rlds(root, out, **settings, trim_idle=True, trim_margin_seconds=0)), "images")[0] == 1
    trimmed, relabelled = open_episodes(out / FOLDER)
    assert relabelled.instructions == ["pour"] * 20
    rows = len(trimmed)
    assert 10 <= rows <= 12
    assert np.array_equal(trimmed.action, written[0]["steps/action"][-rows:]) and trimmed.columns["is_first"][0]
    assert stored_images(trimmed, "image") == written[0]["steps/observation/image"][-rows:]
    statistics = json.loads((out / FOLDER / "dataset_statistics.json").read_text())
    assert (statistics["num_trajectories"], statistics["num_transitions"]) == (2, rows + 20)


def test_a_change_to_one_episode_rewrites_few_shards_and_equals_a_build_from_scratch(raw, out, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 30_000)
    written = [plain_episode(seed) for seed in range(24)]

    def rebuild(**settings):
        """The episodes whose images were made, and the shards that were written."""
        kept = shutil.copytree(out / FOLDER, out.with_name("kept"), copy_function=os.link)  # So no inode is used again.
        before = inodes(out)
        report = build(from_rlds(write_rlds(raw, {"train": written}, per_shard=99), out, **settings))
        shutil.rmtree(kept)
        check_dataset(out / FOLDER)
        return outcomes(report, "images")[0], len({*inodes(out).values()} - {*before.values()})

    build(from_rlds(write_rlds(raw, {"train": written}, per_shard=99), out))
    *earlier, _ = inodes(out).items()
    (out / FOLDER / "dataset_statistics_5f3a.json").write_text("{}")
    written.append(plain_episode(24))
    assert rebuild() in [(1, 1), (1, 2)] and len(earlier) > 5 and {*earlier} < {*inodes(out).items()}
    written[3] = plain_episode(30, rows=20)
    assert rebuild() in [(1, 1), (1, 2), (1, 3)]
    assert rebuild(exclude=["train-0-3"]) in [(0, 0), (0, 1)]
    last = {"exclude": ["train-0-3"], "rename": {"observation/image": "observation/top"}}
    assert rebuild(**last)[0] == 0
    (out / FOLDER / "dataset_statistics_5f3a.json").unlink()  # A trainer's own file was left alone.
    build(from_rlds(raw / "cups/1.0.0", out.with_name("scratch"), **last))
    assert trainers_files(out) == trainers_files(out.with_name("scratch"))
    order = [episode.fingerprint for episode in open_episodes(out / FOLDER)]
    assert order == manifest_of(out).sort_values("episode_index").fingerprint.tolist() and len(order) == 24


def test_no_file_changes_while_tfds_could_open_the_dataset(raw, out, monkeypatch):
    written, seen = [plain_episode(seed) for seed in range(3)], []
    build(from_rlds(root := write_rlds(raw, {"train": written}), out))
    states = [published(out / FOLDER)]

    def watched(move):
        return lambda *paths: (move(*paths), seen.append(published(out / FOLDER)))

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, watched(getattr(os, name)))
    build(from_rlds(root, out, exclude=["train-0-0"]))
    states.append(published(out / FOLDER))
    assert states[0] != states[1] and any(state not in states for state in seen)
    assert all(state in states for state in seen if "dataset_info.json" in state)


@pytest.mark.parametrize("cameras", [["image"], []])
def test_episodes_whose_raw_data_is_gone_stay_in_the_shards(raw, out, cameras):
    for number, day in enumerate(("monday", "tuesday")):
        write_rlds(raw, {"train": [plain_episode(number)]}, day)
    build(from_rlds(raw, out, cameras=cameras))
    before = trainers_files(out)
    shutil.rmtree(raw / "monday")
    build(from_rlds(raw, out, cameras=cameras, split_seed=1))
    assert trainers_files(out) == before and len(open_episodes(out)) == 2


def test_merged_datasets_declare_what_they_share_and_lose_no_metadata(raw, out):
    extra = {"episode_metadata/scene": "kitchen", "episode_metadata/offset": np.array([1, 2])}
    write_rlds(raw, {"train": [plain_episode(0) | extra]}, "monday")
    write_rlds(raw, {"train": [plain_episode(1) | {"episode_metadata/scene": np.int64(3)}]}, "tuesday")
    build(from_rlds(raw, out))
    check_dataset(out / FOLDER)
    assert [at.metadata for at in open_episodes(out)] == [at.metadata for at in open_episodes(raw)]
    declared = {path.partition("/")[2] for path in read_features(out / FOLDER) if path.startswith("episode_")}
    assert declared == {"file_path", "source_id", "source_metadata"}


def test_an_episode_too_large_for_a_record_is_bad_input(raw, out, monkeypatch):
    build(dataset := from_rlds(write_rlds(raw, {"train": [plain_episode(0)]}), out))
    (item,), (upstream,), step = dataset.items("train-000"), Planner(dataset).usable("train-000"), dataset.steps()[-1]
    monkeypatch.setattr(images, "MAX_EXAMPLE_BYTES", upstream["images"].receipts["image"].outputs[0].size)
    with pytest.raises(BadInput, match="at most 2 GiB; set `size` or `frame_step`"):
        step.build(Job(item, step.describe(item, upstream), upstream, {"image": [out / "trial"]}, out))


@pytest.mark.parametrize(
    ("rename", "message"),
    [
        ({"pose": "is_last"}, "would be called 'is_last'"),
        ({"pose": "action/pose"}, "cannot have both"),
        ({"pose": "a//b"}, "cannot have a field"),
        ({"observation/writs": "x"}, "observation/wrist"),
    ],
)
def test_names_that_cannot_work_are_refused_before_any_work(raw, out, rename, message):
    record(raw, 0)
    with pytest.raises(UsageError, match=message):
        build(recordings(raw, out, output="rlds", rename=rename))
    assert not published(out)


def test_what_would_surprise_a_trainer_is_told(raw, out):
    root = write_rlds(raw, {"train": [plain_episode(0) | {"steps/language_instruction": [""] * 6}, plain_episode(1)]})
    settings = from_rlds(root, out).settings
    report = build(EpisodesDataset("Bridge", settings))
    assert "as 'bridge_rlds'" in report.all_warnings[0] and "without an instruction, 1 here" in report.splits.notes[0]
    assert "as 'dataset_2_cups'" in build(EpisodesDataset("2_cups", settings)).all_warnings[0]
    assert [path.parts[-3] for path in out.glob("*/1.0.0/dataset_info.json")] == ["dataset_2_cups"]


def test_the_description_that_trainers_cache_statistics_by_follows_the_content(raw, out):
    def described(episode):
        shutil.rmtree(raw, ignore_errors=True)
        build(from_rlds(write_rlds(raw, {"train": [plain_episode(0), episode]}), out))
        return json.loads(next(out.glob("*/1.0.0/dataset_info.json")).read_text())

    first = plain_episode(1)
    before, after = described(first), described(first | {"steps/action": first["steps/action"] + 1})
    assert before["splits"] == after["splits"] and before["description"] != after["description"]
    assert described(first) == before


def test_a_gripper_that_openvla_would_learn_the_wrong_way_round_is_told(raw, out, tmp_path):
    action = np.zeros((6, 7), np.float32)
    for low in (0, -1):
        action[:, -1] = [low, low, 1, 1, 1, low]
        root = write_rlds(raw / str(low), {"train": [plain_episode(0) | {"steps/action": action}]})
        assert ("1 open and 0 closed" in "".join(build(from_rlds(root, out / str(low))).splits.notes)) == (low < 0)
    write_libero(tmp_path / "libero/drawer_demo.hdf5")
    assert "1 open and 0 closed" in "".join(from_rlds(tmp_path / "libero", tmp_path / "other").warnings())


def test_the_check_fails_on_what_would_break_tfds(raw, out, monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    build(dataset := from_rlds(write_rlds(raw, {"train": map(plain_episode, range(9))}), out))
    check = dataset.splitter().checks()[-1]
    unread = "episodes-train.tfrecord-00007"
    for name, damage, message in [
        ("dataset_info.json", lambda data: data.replace(b'"1"', b'"2"', 1), "has 1 records, and dataset_info.json"),
        ("features.json", lambda data: data.replace(b'"4"', b'"2"'), "state has 12 rows; wanted 6"),
        ("features.json", lambda data: data.replace(b'"reward"', b'"return"'), "has no 'steps/return'"),
        ("episodes-train.tfrecord-00000", lambda data: data.replace(b"cups", b"caps"), "checksum"),
        (unread, lambda data: data[:-1], "the train shards"),
        (unread, None, "00007 is missing"),
    ]:
        check.run()
        sound = (path := out / FOLDER / name).read_bytes()
        path.write_bytes(damage(sound)) if damage else path.unlink()
        with pytest.raises(CheckFailed, match=message):
            check.run()
        path.write_bytes(sound)
