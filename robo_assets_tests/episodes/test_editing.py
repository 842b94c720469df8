"""Transforms, rates, `inputs` and `instructions` in whole builds, and merging by what the numbers mean."""

import json
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.episodes.outputs.lerobot.check import check_datasets
from robo_assets_tests.episodes.days import DAYS, MERGED, SOURCE, numbers_shown, write_day, write_week
from robo_assets_tests.episodes.recordings import decoded, manifest_of, recordings, rows_of
from robo_assets_tests.support import build, inspect, outcomes, published

LAB = """
import numpy as np

def shift(episode, by):
    return episode.replace(action=episode.action + by)

def halves(episode):
    return None if episode.id == "2" else [episode[:6], episode[6:].replace(instructions="Then let go.")]

def broken(episode):
    return episode.replace(action=np.log(-1 - episode.action**2)) if episode.id == "1" else episode

def failing(episode):
    return episode.metadata["operator"]
"""


@pytest.fixture
def raw(tmp_path):
    (tmp_path / "lab.py").write_text(LAB)
    return tmp_path / "raw"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def days(raw, out, **settings):
    return recordings(raw, out, source=SOURCE, **settings)


def own(raw, function, **arguments):
    return [{"use": f"{raw.parent}/lab.py:{function}", **arguments}]


def encoded(report):
    return report.steps["videos"].built


def test_editing_numbers_or_the_functions_code_encodes_nothing_and_equals_a_new_build(raw, out):
    action = np.vstack([episode["command"] for episode in write_day(raw, 0, 3)])
    build(days(raw, out))
    fingerprints = manifest_of(out).fingerprint
    assert encoded(build(days(raw, out, transforms=own(raw, "shift", by=1)))) == 0
    report = build(days(raw, out, transforms=own(raw, "shift", by=2)))
    assert (outcomes(report, "rows")[0], outcomes(report, "transforms")[0], encoded(report)) == (0, 3, 0)
    assert np.allclose(rows_of(out)["action"], action + 2) and manifest_of(out).fingerprint.equals(fingerprints)
    (raw.parent / "lab.py").write_text(LAB.replace("+ by", "* by"))
    assert encoded(build(days(raw, out, transforms=own(raw, "shift", by=2)))) == 0
    assert np.allclose(json.loads((out / "meta/stats.json").read_text())["action"]["mean"], 2 * action.mean(axis=0))
    build(days(raw, out.with_name("new"), transforms=own(raw, "shift", by=2)))
    assert published(out) == published(out.with_name("new"))


@pytest.mark.parametrize("output", ["lerobot_v21", "rlds", "ctrl_world"])
def test_a_recording_that_is_split_gives_episodes_of_one_split_with_their_own_frames_and_filters(raw, out, output):
    write_day(raw, 0, 5)
    chosen = {"output": output, "latents": False, "val_share": 0.5, "drop_duplicates": True, "exclude": ["3/1"]}
    report = build(dataset := days(raw, out, transforms=own(raw, "halves"), **chosen))
    manifest = manifest_of(out)
    assert sorted(manifest.index) == ["0/0", "0/1", "1/0", "1/1", "3/0", "4/0", "4/1"]
    assert set(manifest.groupby("fingerprint").split.nunique()) == {1} and outcomes(report, "transforms")[2] == 1
    assert (manifest.instruction["0/1"], manifest.seconds["0/0"]) == ("Then let go.", 0.2)
    assert [json.loads(line)["id"] for line in (out / "filtered.jsonl").read_text().splitlines()] == ["2", "3/1"]
    for step in dataset.steps():
        (found,) = inspect(dataset, step.name, pictures=1).values()
        assert not found.picture_problem and not any(check.failures for check in found.checks.values())
    if output == "lerobot_v21":
        assert numbers_shown(decoded(out / ".episodes/chunk-000/0/1/top.mp4")) == list(range(6, 12))
    shutil.rmtree(raw / "0")
    assert build(dataset).steps["rows"].held == 1 and manifest_of(out).equals(manifest)


def test_in_a_worker_a_nan_costs_its_episode_and_an_exception_fails_the_run_with_its_traceback(raw, out):
    write_day(raw, 0, 2)
    (reject,) = build(days(raw, out, transforms=own(raw, "broken"))).rejects
    assert reject.item == "1" and "lab.py:broken made NaN in command" in reject.reason
    with pytest.raises(RunFailed, match=r'(?s)failing failed on episode \d.*lab.py", line \d+, in failing.*KeyError'):
        build(days(raw, out, transforms=own(raw, "failing")))


def test_days_in_other_units_names_and_rates_become_one_dataset(raw, out):
    wanted = write_week(raw)
    with pytest.raises(UsageError, match=r"rate \(`rate`\) is 30 in monday but 20 in tuesday"):
        build(days(raw, out))
    build(days(raw, out, **MERGED))
    check_datasets(out)
    rows, info = rows_of(out), json.loads((out / "meta/info.json").read_text())
    assert info["fps"] == 12 and info["features"]["action"]["names"] == ["shoulder", "elbow", "grip"]
    assert np.allclose(rows["observation.state"], wanted.state) and np.allclose(
        rows["action"], wanted.action, atol=1e-6
    )
    frames = np.concatenate([decoded(path) for path in sorted(out.glob("videos/observation.images.top/*/*.mp4"))])
    assert numbers_shown(frames) == wanted.source_rows
    assert manifest_of(out).input.tolist() == ["monday"] * 2 + ["tuesday"] * 2


@pytest.mark.parametrize(
    ("chosen", "splits"),
    [
        ({"inputs": {"tues*": {"split": "test"}}}, ["train", "test"]),
        ({"val_groups": ["monday"]}, ["val", "train"]),
        ({"exclude": ["monday"]}, [None, "train"]),
        ({"group_by": "input", "val_share": 0.01, "test_groups": ["tuesday"]}, ["train", "test"]),
    ],
)
def test_a_day_is_held_out_or_left_out_by_its_name(raw, out, chosen, splits):
    for seed, day in enumerate(DAYS):
        write_day(raw / day, 10 * seed, 2)
    report = build(days(raw, out, **chosen))
    by_day = manifest_of(out).groupby("input").split.agg(set)
    assert [by_day.get(day) for day in DAYS] == [split and {split} for split in splits]
    assert not [note for note in report.splits.notes if "o episode" in note]
    with pytest.raises(UsageError, match="unknown dataset 'mondy'; the nearest is 'monday'"):
        build(days(raw, out, inputs={"mondy": {"split": "val"}}))


def test_frame_step_adds_up_deltas_and_asks_where_their_meaning_is_not_known(raw, out):
    (episode,) = write_day(raw, 0, 1, kinds=[])
    with pytest.raises(UsageError, match=r"shoulder, elbow, grip is absolute.*`action_kinds`"):
        build(days(raw, out, frame_step=3))
    build(days(raw, out, frame_step=3, action_kinds="absolute"))
    assert np.array_equal(rows_of(out)["action"], episode["command"][::3])
    assert encoded(build(days(raw, out, frame_step=3, action_kinds=["delta", "velocity", "absolute"]))) == 0
    windows = episode["command"].reshape(4, 3, 3)
    wanted = np.c_[windows[..., 0].sum(axis=1), windows[..., 1].mean(axis=1), windows[:, 0, 2]]
    assert np.allclose(rows_of(out)["action"], wanted, atol=1e-6)


@pytest.mark.parametrize("by", ["setting", "mark"])
def test_a_corrected_instruction_reaches_what_repeats_it_and_its_embedding_goes(raw, out, by):
    write_day(raw, 0, 2)
    build(days(raw, out))
    assert "language_embedding" in rows_of(out)
    if by == "mark":
        out.with_name("out.marks.txt").write_text(f'{manifest_of(out).fingerprint["0"]} instruction "Pick it up."\n')
    report = build(days(raw, out, instructions={"Pik 0": "Pick it up.", "Never": ""} if by == "setting" else {}))
    rows, entries = rows_of(out), pq.read_table(out / "meta/episodes").to_pylist()
    assert sorted(set(rows["said"])) == ["Pick it up.", "Pik 1"] and "language_embedding" not in rows
    assert entries[0]["tasks"] == ["Pick it up."] and json.loads(entries[0]["source_metadata"])["goal"] == "Pick it up."
    assert encoded(report) == 0 and any("language_embedding" in warning for warning in report.warnings)
    assert any("'Never'" in warning for warning in report.warnings) == (by == "setting")


@pytest.mark.parametrize(
    ("other", "trait", "answer"),
    [
        ({"names": ["hip", "knee", "toe"]}, "names", {"state_names": list("abc"), "action_names": list("abc")}),
        ({"robot": "ur5"}, "robot", {"robot": "arm"}),
        ({"kinds": ["delta"] * 3}, "action_kinds", {"action_kinds": "absolute"}),
    ],
)
def test_other_names_another_robot_and_other_actions_are_refused_with_the_setting_that_settles_it(
    raw, out, other, trait, answer
):
    write_day(raw / "monday", 0, 1)
    write_day(raw / "tuesday", 1, 1, **other)
    with pytest.raises(UsageError, match=f"cannot be merged.*{trait}`"):
        build(days(raw, out))
    assert build(days(raw, out, **answer)).splits.sizes == {"train": 2}


@settings(max_examples=4)
@given(st.lists(st.permutations(range(3)), min_size=2, max_size=2))
def test_joints_in_another_order_are_put_in_that_of_what_is_built(tmp_path_factory, orders):
    raw, out = (tmp_path_factory.mktemp("orders") / name for name in ("raw", "out"))
    wanted = write_day(raw / "tuesday", 1, 1)
    build(days(raw, out))
    wanted = [*write_day(raw / "monday", 0, 1, order=orders[0]), *wanted]
    write_day(raw / "tuesday", 1, 1, order=orders[1])
    assert encoded(build(days(raw, out))) == 1
    assert np.array_equal(rows_of(out)["action"], np.vstack([episode["command"] for episode in wanted]))
    assert json.loads((out / "meta/info.json").read_text())["features"]["action"]["names"] == [
        "shoulder",
        "elbow",
        "grip",
    ]
