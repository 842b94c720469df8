import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from robo_assets.engine.errors import UsageError
from robo_assets.engine.split_rule import SPLITS
from robo_assets.episodes.outputs.ctrl_world import output, stats
from robo_assets.episodes.outputs.ctrl_world.percentiles import outer_percentiles
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import annotation, droid
from robo_assets_tests.support import build, outcomes, published


def samples(out, split):
    found = json.loads((out / f"{split}_sample.json").read_text())
    return [(sample["episode_id"], *sample["frame_ids"]) for sample in found]


def manifest(out):
    return {row["id"]: row for row in pq.read_table(out / "manifest/part-00000.parquet").to_pylist()}


def test_by_default_ids_that_end_in_99_are_val(raw, out):
    assert build(droid(raw)).splits.sizes == {"train": 3, "val": 1}
    assert sorted(samples(out, "train")) == [(0, 0), (0, 1), (0, 2), (1, 0), *((1000, start) for start in range(5))]
    assert sorted(samples(out, "val")) == [(99, 0), (99, 1)]
    expected = {"split": "val", "group": "99", "frames": 6, "success": True, "instruction": "task 99"}
    assert manifest(out)["99"] == {"id": "99", **expected, "annotation": "annotation/val/99.json"}


def test_the_order_of_samples_follows_the_seed(raw, out):
    orders = []
    for seed in (0, 2**40, 0):
        build(droid(raw, split_seed=seed))
        orders.append(samples(out, "train"))
    assert orders[0] == orders[2] != orders[1] != sorted(orders[1])
    assert sorted(orders[0]) == sorted(orders[1])


def test_stat_is_numpys_percentiles_of_the_train_states_at_window_starts(raw, out):
    build(droid(raw))
    states = [annotation(out, episode)["states"][start] for episode, start in samples(out, "train")]
    found = json.loads((out / "stat.json").read_text())
    np.testing.assert_allclose([found["state_01"], found["state_99"]], np.percentile(states, [1, 99], axis=0), 1e-12)


@given(st.lists(st.integers(1, 400), min_size=1, max_size=8), st.sampled_from([3, 10**6]))
def test_streamed_percentiles_equal_numpys(sizes, distinct):
    random = np.random.default_rng(sizes)
    blocks = [random.integers(0, distinct, (size, 2)) + random.normal() for size in sizes]
    expected = np.percentile(np.concatenate(blocks), [1, 99], axis=0)
    np.testing.assert_allclose(outer_percentiles(blocks, sum(sizes)), expected, rtol=1e-12)


def test_a_change_rereads_only_its_own_partitions_annotations(raw, out, monkeypatch):
    build(droid(raw))
    read, original = [], output.read_states
    monkeypatch.setattr(output, "read_states", lambda path, *ends: read.append(path.stem) or original(path, *ends))
    trees.edit_column(trees.episode_files(raw, 1000)[0], trees.GRIPPER, lambda *_: 7.5)
    build(droid(raw))
    assert read == ["1000"]
    assert json.loads((out / "stat.json").read_text())["state_99"][6] == 7.5


def test_grouped_splits_move_annotations_and_no_media(raw, out):
    build(droid(raw))
    before = trees.stamps(out)
    report = build(droid(raw, group_by="building", val_share=0, test_groups=["building 1"]))
    assert outcomes(report, "videos") == (0, 4, 0, 0)
    assert not [path for path in trees.rewritten(out, before) if not path.startswith("annotation/")]
    assert {number: (row["split"], row["group"]) for number, row in manifest(out).items()} == {
        **dict.fromkeys(("0", "99"), ("train", "building 0")),
        **dict.fromkeys(("1", "1000"), ("test", "building 1")),
    }
    assert annotation(out, 1)["videos"][0]["video_path"] == "videos/train/1/0.mp4"
    assert sorted(path.name for path in out.glob("*_sample.json")) == [
        f"{split}_sample.json" for split in sorted(SPLITS)
    ]
    assert sorted(path.name for path in (out / "annotation/test").iterdir()) == ["1.json", "1000.json"]


def test_any_column_of_the_table_can_be_the_group(raw, out):
    for episode in (0, 1, 99, 1000):
        table = pq.read_table(path := trees.episode_files(raw, episode)[0])
        table = table.append_column("task_index", pa.array([episode % 2] * len(table)))
        pq.write_table(table.append_column("mount", pa.array([[0.5, episode % 2]] * len(table))), path)
    for column, odd in (("task_index", "1"), ("mount", "[0.5, 1.0]")):
        build(droid(raw, group_by=column, val_share=0, val_groups=[odd]))
        assert {number for number, row in manifest(out).items() if row["split"] == "val"} == {"1", "99"}


def test_seeded_shares_follow_the_engines_rule(raw, out):
    dataset = droid(raw, group_by="episode_index", val_share=0.5, test_share=0.25, split_seed=3)
    build(dataset)
    found = {number: row["split"] for number, row in manifest(out).items()}
    assert found == {number: dataset.settings.split_of(number) for number in found}
    assert len(set(found.values())) > 1


def test_empty_splits_are_reported(raw, out):
    report = build(droid(raw, min_frames=7))
    assert report.splits.empty == ["val"]
    assert "ends in 99" in report.splits.notes[0]
    assert samples(out, "val") == []
    report = build(droid(raw, val_groups=["0", "1", "1000"]))
    assert report.splits.empty == ["train"]
    assert not (out / "stat.json").exists()


def test_a_stat_file_is_copied_if_it_suits_the_states(raw, out):
    path, stat = raw.parent / "released.json", {"state_01": [-0.1] * 7, "state_99": [0.3] * 7}
    path.write_text(json.dumps(stat, indent=1), encoding="utf-8-sig", newline="\r\n")
    build(droid(raw, stat_file=path))
    assert (out / "stat.json").read_text() == json.dumps(stat)
    for text, message in [
        (json.dumps(stat | {"state_99": [1] * 6}), "wanted 7 each"),
        (json.dumps(stat | {"state_99": [float("nan")] * 7}), "-0.1 to nan"),
        ("{}", "state_01"),
        ("{\n,}", "line 2"),
        ("[" * 100_000, "wanted JSON"),
    ]:
        path.write_text(text)
        with pytest.raises(UsageError, match=message):
            build(droid(raw, stat_file=path))


def test_a_deleted_raw_chunk_keeps_its_place(raw, out):
    build(droid(raw))
    before = published(out)
    for folder in ("data", "videos"):
        shutil.rmtree(raw / folder / "chunk-001")
    build(droid(raw))
    assert published(out) == before


def test_a_stat_file_of_gigabytes_is_refused_unread(tmp_path):
    with open(tmp_path / "stat.json", "wb") as file:
        file.truncate(50 << 30)
    with pytest.raises(UsageError, match="at most 1 MiB"):
        stats.read_stat(tmp_path / "stat.json", 7)
