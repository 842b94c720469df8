import hashlib
import json
import shutil
from fractions import Fraction

import numpy as np
import pyarrow.parquet as pq
import pytest

from robo_assets.engine.errors import CheckFailed, UsageError
from robo_assets.engine.maintenance.snapshots.diff import diff
from robo_assets.episodes.outputs.lerobot.check import check_datasets
from robo_assets.media.video.writer import write_video
from robo_assets_tests.episodes.recordings import (
    FPS,
    H264,
    SOURCE,
    decoded,
    manifest_of,
    pictures,
    record,
    recordings,
    rows_of,
)
from robo_assets_tests.support import build, inspect, outcomes, published
from robo_assets_tests.system.commands import start

NUMBERS = (0, 2, 10, 1001)
both_versions = pytest.mark.parametrize("output", ["lerobot", "lerobot_v21"])


@pytest.fixture
def raw(tmp_path):
    for number in NUMBERS:
        record(tmp_path / "raw", number)
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def trainers_files(out):
    return {name: data for name, data in published(out).items() if not name.startswith(".episodes")}


def frames_of(out, camera):
    return np.concatenate([decoded(path) for path in sorted(out.glob("videos/**/*.mp4")) if camera in str(path)])


def meta(out, name):
    return json.loads((out / "meta" / name).read_text())


@both_versions
def test_a_change_to_one_episode_touches_its_clips_only_and_equals_a_build_from_scratch(raw, out, output):
    def rebuild(**settings):
        return outcomes(build(recordings(raw, out, output=output, codec="av1", **settings)), "videos")[0]

    assert rebuild() == 4
    record(raw, 1)
    assert rebuild() == 1
    record(raw, 2, seed=7)
    assert rebuild() == 1
    record(raw, 10, grip=np.zeros(9, np.float32), task=np.array(["something new"] * 9))
    assert rebuild() == 0
    last = {"exclude": ["0"], "rename": {"observation.images.front": "image", "action": "actions"}, "val_share": 0.4}
    assert rebuild(**last) == 0
    build(recordings(raw, out.with_name("scratch"), output=output, codec="av1", **last))
    assert trainers_files(out) == trainers_files(out.with_name("scratch"))
    assert set(manifest_of(out).index) == {"1", "2", "10", "1001"}
    assert rebuild() == 0 and not (out / "val/meta/info.json").exists()
    check_datasets(out)


@pytest.mark.system
def test_shards_that_run_at_once_and_a_last_build_equal_one_build(raw, out):
    def command(out, *flags):
        return "convert", raw, out, "--to=lerobot", f"--set=source={SOURCE}", "--workers=1", "--json", *flags

    for number in range(2000, 6000, 1000):
        record(raw, number)
    shards = [start(*command(out, f"--shard={number}/2"), cwd=raw.parent) for number in range(2)]
    said = [shard.communicate()[0] for shard in shards]
    assert [shard.returncode for shard in shards] == [0, 0] and not (out / "meta").exists(), said
    assert outcomes(build(recordings(raw, out)), "videos") == (0, 8, 0, 0)
    build(recordings(raw, out.with_name("whole")))
    assert trainers_files(out) == trainers_files(out.with_name("whole"))


def test_raw_data_inside_out_is_refused(raw):
    with pytest.raises(ValueError, match="lies inside out"):
        recordings(raw, raw.parent)


def test_slips_in_names_are_named_and_cost_nothing(raw, out):
    build(recordings(raw, out, group_by="success"))
    before = published(out)
    with pytest.raises(UsageError, match="'sucess'; the nearest is 'success'"):
        build(recordings(raw, out, group_by="sucess"))
    assert published(out) == before
    notes = build(recordings(raw.parent / "raw", out, val_groups=[2])).splits.notes
    assert "No episode is in the listed groups 2. Groups are fingerprints unless `group_by` is set" in notes


def test_a_corrected_instruction_is_a_change_between_builds(raw, out):
    build(dataset := recordings(raw, out))
    before = shutil.copytree(out, out.with_name("before"))
    (out / "marks.txt").write_text(f'{manifest_of(out).fingerprint["10"]} instruction "Something else"\n')
    build(recordings(raw, out))
    assert diff(dataset, before, out).changed == ["10"]


@pytest.mark.parametrize("earlier", ["lerobot", "lerobot_v21"])
def test_another_datasets_files_are_not_left_where_lerobot_would_load_them(raw, out, earlier):
    build(recordings(raw, out.with_name("theirs"), output=earlier, val_share=0.4))
    shutil.copytree(out.with_name("theirs"), out, ignore=shutil.ignore_patterns(".*", "manifest"))
    fewer = recordings(raw, out, output="lerobot_v21", exclude=["0", "2", "10"])
    before = published(out)
    with pytest.raises(UsageError, match="Choose another `out`, or add --adopt"):
        build(fewer)
    assert published(out) == before
    build(fewer, adopt=True)
    build(recordings(raw, out.with_name("scratch"), output="lerobot_v21", exclude=["0", "2", "10"]))
    assert trainers_files(out) == trainers_files(out.with_name("scratch"))
    theirs = [data for name, data in trainers_files(out.with_name("theirs")).items() if "data/" in name]
    assert {*theirs} <= {path.read_bytes() for path in out.rglob("*") if path.is_file()}


def test_every_column_is_carried_or_named_and_statistics_are_over_all_rows(raw, out):
    report = build(dataset := recordings(raw, out))
    assert "Not carried: lidar (it is ragged)" in report.all_warnings
    source = [np.load(raw / f"{number}/rows.npz") for number in NUMBERS]
    source, rows = {key: np.concatenate([each[key] for each in source]) for key in source[0]}, rows_of(out)
    state = np.column_stack([source["joints"], source["grip"]]).astype(np.float32)
    assert np.array_equal(rows["observation.state"], state) and np.array_equal(rows["action"], source["command"])
    assert all(np.array_equal(rows[key], source[key]) for key in ("pose", "contact", "phase"))
    tasks = pq.read_table(out / "meta/tasks.parquet").to_pandas()
    assert tasks.index[rows["task_index"]].tolist() == source["task"].tolist()
    found = meta(out, "stats.json")
    for key, values in (("observation.state", state.astype(float)), ("pose", source["pose"].astype(float))):
        wanted = {"mean": values.mean(0), "std": values.std(0), "min": values.min(0), "count": [len(values)]}
        for label, value in (wanted | {f"q{at:02}": np.quantile(values, at / 100, 0) for at in (1, 50, 99)}).items():
            np.testing.assert_allclose(found[key][label], value, rtol=1e-9, strict=False)
    colours = np.ravel(found["observation.images.front"]["mean"])
    np.testing.assert_allclose(colours, frames_of(out, "front").mean(axis=(0, 1, 2)) / 255, atol=0.04)
    for step in ("rows", "videos"):
        checked = [each for found in inspect(dataset, step, pictures=1).values() for each in found.checks.values()]
        assert checked and not any(each.failures for each in checked)


@pytest.mark.parametrize("fit", ["stretch", "crop", "pad"])
def test_rows_and_frames_are_thinned_together_and_fitted(tmp_path, out, fit):
    source = record(tmp_path / "raw", 4)
    settings = {"frame_step": 3, "size": [64, 64], "fit": fit, "cameras": ["wrist"], "state_columns": ["grip"]}
    build(recordings(tmp_path / "raw", out, **settings))
    assert meta(out, "info.json")["fps"] == 5 and not list(out.glob("videos/*front"))
    assert np.array_equal(rows_of(out)["observation.state"], source["grip"][::3])
    frames, wanted = frames_of(out, "wrist").astype(int), pictures(9, 13)[::3, 32]
    wanted = wanted[:, 16:80] if fit == "crop" else wanted[:, (np.arange(64) * 1.5).astype(int)]
    assert np.abs(frames[:, 32] - wanted).mean() < 6
    assert (frames[:, :8].max() < 12) == (fit == "pad")


def test_held_out_splits_are_whole_datasets_with_the_statistics_of_train(raw, out):
    build(recordings(raw, out))
    held_out = manifest_of(out).fingerprint["2"]
    build(recordings(raw, out, val_groups=[held_out]))
    assert manifest_of(out).episode_index.to_dict() == {"0": 0, "10": 1, "2": 0, "1001": 2}
    assert meta(out / "val", "stats.json") == meta(out, "stats.json")
    assert meta(out, "stats.json")["action"]["count"] == [len(rows_of(out)["index"])]
    check_datasets(out)


def test_groot_gets_its_groups_and_flat_statistics_without_counts(raw, out):
    build(recordings(raw, out, output="lerobot_v21", groot={"action": {"arm": [0, 3], "hand": [3, 4]}}))
    modality, statistics = meta(out, "modality.json"), meta(out, "stats.json")
    spans = {name: (at["start"], at["end"]) for part in ("state", "action") for name, at in modality[part].items()}
    assert spans == {"joints": (0, 3), "grip": (3, 4), "arm": (0, 3), "hand": (3, 4)}
    assert modality["video"]["wrist"] == {"original_key": "observation.images.wrist"}
    assert {"observation.state", "action", "timestamp"} <= set(
        statistics
    ) and "observation.images.wrist" not in statistics
    assert set(statistics["action"]) == {"mean", "std", "min", "max", "q01", "q99"}
    with pytest.raises(UsageError, match="hand"):
        build(recordings(raw, out, output="lerobot_v21", groot={"action": {"hand": [3, 5]}}))


def test_groot_finds_a_fingerprint_and_quantiles_for_every_float_column_and_none_has_two_dimensions(
    raw, out, monkeypatch
):
    build(recordings(raw, out, output="lerobot_v21"))
    poses = rows_of(out)["pose"]
    monkeypatch.setattr("robo_assets.episodes.outputs.statistics.MAX_QUANTILE_WIDTH", 5)
    build(recordings(raw, out, output="lerobot_v21", groot={}))
    features, statistics = meta(out, "info.json")["features"], meta(out, "stats.json")
    floats = {key for key, feature in features.items() if "float" in feature["dtype"]}
    fingerprints = statistics.pop("__fingerprints__")
    assert floats == fingerprints.keys() == statistics.keys() and features["pose"]["shape"] == [6]
    assert np.array_equal(rows_of(out)["pose"], poses.reshape(-1, 6))
    np.testing.assert_allclose(statistics["pose"]["q99"], np.quantile(poses, 0.99, axis=0).ravel(), rtol=1e-6)
    declared = b'{"dtype":"float32","feature":"timestamp","shape":[1]}'
    assert fingerprints["timestamp"] == f"sha256:{hashlib.sha256(declared).hexdigest()}"


@pytest.mark.parametrize(
    ("settings", "cache"),
    [
        ({"output": "lerobot_v21", "groot": {}}, "meta/relative_stats.json"),
        ({"output": "lerobot_v21"}, "meta/stats.json"),
    ],
)
def test_a_trainers_cache_stays_until_the_data_changes(raw, out, settings, cache):
    build(recordings(raw, out, **settings))
    (out / cache).write_text("{}")
    build(recordings(raw, out, split_seed=1, **settings))
    assert (out / cache).exists()
    record(raw, 2, command=np.ones((11, 4), np.float32))
    assert not build(recordings(raw, out, **settings)).splits.displaced and not (out / cache).exists()


def test_each_episodes_statistics_leave_out_nan(raw, out):
    pose = np.arange(54, dtype=np.float32).reshape(9, 2, 3)
    pose[0, 0, 0], pose[:, 1, 2] = np.inf, np.nan
    record(raw, 0, pose=pose)
    build(recordings(raw, out, output="lerobot_v21"))
    found = json.loads((out / "meta/episodes_stats.jsonl").read_text().partition("\n")[0])["stats"]["pose"]
    assert (found["min"], found["mean"]) == ([[6, 1, 2], [3, 4, 0]], [[27, 25, 26], [27, 28, 0]])


def test_openpis_statistics_are_those_of_every_chunk_of_the_train_split(raw, out):
    build(recordings(raw, out))
    openpi, mask = {"action_horizon": 6, "delta_mask": [True, False, True]}, np.array([1, 0, 1, 0])
    held_out = [manifest_of(out).fingerprint["10"]]
    for episode in raw.glob("*/"):
        shutil.rmtree(episode)
    build(recordings(raw, out, openpi=openpi, val_groups=held_out))
    rows, chunks = rows_of(out), []
    for row, episode in enumerate(rows["episode_index"]):
        last = np.flatnonzero(rows["episode_index"] == episode)[-1]
        chunks += [rows["action"][min(row + at, last)] - mask * rows["observation.state"][row] for at in range(6)]
    found = json.loads((out / "norm_stats.json").read_text())["norm_stats"]
    assert rows["episode_index"].max() == 2
    for name, values in (("state", rows["observation.state"]), ("actions", np.array(chunks))):
        wanted = {"mean": values.mean(0), "std": values.std(0)}
        for label, value in (wanted | {f"q{at:02}": np.quantile(values, at / 100, 0) for at in (1, 99)}).items():
            np.testing.assert_allclose(found[name][label], value, atol=1e-6)


def test_bad_numbers_or_a_cut_video_cost_one_episode_each(raw, out):
    record(raw, 0, grip=np.array([0] * 8 + [np.nan]))
    record(raw, 2, contact=np.zeros(3, bool))
    (raw / "10/wrist.mp4").write_bytes((raw / "10/wrist.mp4").read_bytes()[:900])
    reasons = {each.item: each.reason for each in build(recordings(raw, out)).steps["rows"].rejects}
    assert "grip is NaN in row 8" in reasons["0"] and "contact has 3 rows; wanted 11" in reasons["2"]
    assert "10/wrist.mp4" in reasons["10"] and manifest_of(out).index.tolist() == ["1001"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": [63, 64]}, r"even sides; set `size`, as to \[64, 64\]"),
        ({"cameras": ["writs"]}, "wrist"),
        ({"other_columns": ["lidar"]}, "it is ragged"),
        ({"rename": {"pose": "index"}}, "would be called 'index'"),
        ({"rename": {"pose": "a/b"}}, "cannot have a column"),
        ({"openpi": {"action_horizon": 5, "delta_mask": [True] * 5}}, "has 5 entries"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_any_work(tmp_path, out, settings, message):
    record(tmp_path / "raw", 0)
    with pytest.raises(UsageError, match=message):
        build(recordings(tmp_path / "raw", out, **settings))
    assert not published(out)


@both_versions
def test_the_check_fails_on_what_would_break_the_reader(raw, out, output):
    build(recordings(raw, out, output=output))
    data, video = sorted(out.glob("data/*/*.parquet"))[-1], sorted(out.glob("videos/**/*.mp4"))[0]
    table = pq.read_table(data)

    def shifted(name, by):
        column = table.schema.get_field_index(name)
        return lambda: pq.write_table(table.set_column(column, name, [table[name].to_numpy() + by]), data)

    def shorten():
        video.unlink()
        write_video(video, pictures(0, 8), Fraction(FPS), *H264)

    for path, damage, message in [
        (data, shifted("timestamp", 0.001), "s off"),
        (data, shifted("index", 1), "gap in the index"),
        (data, shifted("task_index", 9), "not listed"),
        (video, shorten, "lacks frames"),
        (data, lambda: shutil.copy(data, data.with_name("left over.parquet")), "would all load"),
    ]:
        sound = path.read_bytes()
        check_datasets(out)
        damage()
        with pytest.raises(CheckFailed, match=message):
            check_datasets(out)
        path.write_bytes(sound)
