import json
import os
import shutil
import tempfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from robo_assets.datasets.tactile.dataset import TactileDataset
from robo_assets.datasets.tactile.sample import write_frames
from robo_assets.engine.errors import UsageError
from robo_assets_tests.datasets.shards.fixtures import (
    frame,
    index,
    manifest,
    row_counts,
    shard_name,
    tactile,
    write_tactile,
)
from robo_assets_tests.support import SHARED, build, configure, outcomes, published

FIRST = shard_name(0).removesuffix(".parquet")
_CAPTURES = st.tuples(st.sampled_from(["ball", "clé"]), st.integers(0, 3), st.sampled_from(["left", "right"]))


@settings(max_examples=8)
@given(st.lists(st.lists(_CAPTURES, min_size=1, max_size=10), min_size=2, max_size=3), st.integers(0, 99))
def test_no_group_is_in_two_splits_and_adding_shards_moves_no_frame(shards, seed):
    with tempfile.TemporaryDirectory() as name:
        folder, homes = Path(name), {}
        for number, captures in enumerate(shards):
            write_frames(folder / "raw" / shard_name(number), [frame(0, *capture) for capture in captures])
            build(tactile(folder, pack="none", split_seed=seed, val_share=0.3, test_share=0.3))
            splits = json.loads((folder / "out/splits.json").read_text())["splits"]
            listed = [
                (int(file[6:11]), row, split)
                for split in splits
                for file, rows in splits[split].items()
                for row in rows
            ]
            assert sorted(each[:2] for each in listed) == [
                (n, r) for n in range(number + 1) for r in range(len(shards[n]))
            ]
            for shard, row, split in listed:
                assert homes.setdefault(shards[shard][row][:2], split) == split


def test_bad_rows_and_shards_are_rejected_alone(tmp_path):
    raw = write_tactile(tmp_path / "raw", [1, 2, 2])
    half = frame(1)["image"][:700]
    write_frames(raw / shard_name(0), [frame(0) | {"image": None}, frame(1) | {"image": half}, frame(2)])
    (raw / shard_name(1)).write_bytes(b"PAR1")
    shutil.copy(raw / shard_name(2), raw / "train-00002-of-00009.raw.parquet")
    report = build(tactile(tmp_path))
    assert outcomes(report, "index") == (2, 0, 0, 1)
    assert row_counts(report) == {"kept": 3, "rejected: no image": 1, "rejected: undecodable": 1}
    assert index(tmp_path / "out", FIRST)[1]["detail"] == "the JPEG is cut short"
    assert [sample for sample in manifest(tmp_path / "out") if FIRST in sample] == [f"{FIRST}:2"]


def test_regrouping_and_resizing_redo_no_more_than_they_must(tmp_path):
    write_tactile(tmp_path / "raw", [12, 12])
    build(tactile(tmp_path))
    report = build(tactile(tmp_path, group_by=["obj_name"], val_share=0, test_share=0, test_groups=["key", "keys"]))
    assert outcomes(report, "index") == outcomes(report, "packed") == (0, 2, 0, 0)
    groups = {(row["group"], row["split"]) for row in manifest(tmp_path / "out").values()}
    assert groups == {("ball", "train"), ("coin", "train"), ("key", "test")}
    assert "the listed groups keys." in report.splits.notes[0]
    report = build(tactile(tmp_path, image_size=8))
    assert (outcomes(report, "index"), outcomes(report, "packed")) == ((0, 2, 0, 0), (2, 0, 0, 0))


def test_an_unknown_column_is_refused_before_any_work(tmp_path):
    write_tactile(tmp_path / "raw", [2])
    (tmp_path / "raw/a.parquet").write_text("cut")
    with pytest.raises(UsageError, match=r"unknown column 'obj_nam'; the nearest is 'obj_name'.* has image_format"):
        build(tactile(tmp_path, group_by=["side", "obj_nam"]))
    assert not list(tmp_path.glob("out/index/*"))


def test_a_group_is_the_same_after_a_trip_through_pandas(tmp_path):
    write_frames(tmp_path / "raw" / shard_name(0), [frame(0, pose=1), frame(1, pose=None)])
    image = {"bytes": frame(0)["image"], "path": None}
    names = pa.array(["ball"] * 2, pa.large_string()).dictionary_encode()
    table = pa.table({"image": [image] * 2, "obj_name": names, "init_pose": [1.0, float("nan")]})
    pq.write_table(table, tmp_path / "raw" / shard_name(1))
    notes = build(tactile(tmp_path)).splits.notes
    assert [row["group"] for row in manifest(tmp_path / "out").values()] == ["ball/1", "ball/(none)"] * 2
    assert notes[0].endswith("no obj_name or init_pose: 2 frames.")
    before = published(tmp_path / "out")
    shutil.rmtree(tmp_path / "out/.robo_assets")
    report = build(tactile(tmp_path), adopt=True)
    assert (report.steps["index"].adopted, report.steps["packed"].adopted) == (2, 2)
    assert published(tmp_path / "out") == before


def test_an_imported_split_is_kept_and_its_leaks_are_counted(tmp_path):
    write_tactile(tmp_path / "raw", [26])
    splits = {"train": {shard_name(0): [0, 2]}, "test": {shard_name(0): [12, 1]}}
    (tmp_path / "old.json").write_text("\ufeff" + json.dumps({"seed": 3, "splits": splits}), "utf-8")
    report = build(tactile(tmp_path, import_splits=tmp_path / "old.json", val_share=1, test_share=0))
    assert "leak 1 of their 3 groups" in report.splits.notes[0]
    written = json.loads((tmp_path / "out/splits.json").read_text())["splits"]
    assert (written["train"], written["test"]) == ({shard_name(0): [0, 2, 14, 24]}, {shard_name(0): [1, 12, 13, 25]})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"splits": {"train": {"other.parquet": [0]}}}, "wanted some of this dataset's"),
        ({"splits": {"train": {shard_name(0): [0, 0]}}}, "for train and again for train"),
        ({"splits": {"train": {shard_name(0): [1]}, "val": {shard_name(0): [1]}}}, "for train and again for val"),
        ({"splits": {"train": {shard_name(0): [-1]}}}, "has rows 0 to 1"),
        ({"splits": {"validation": {}}}, "validation"),
        ({"splits": {"train": {shard_name(0): [0]}}, "images_hash": {shard_name(0): "0"}}, "made for other images"),
    ],
)
def test_a_bad_splits_file_is_named(tmp_path, content, message):
    write_tactile(tmp_path / "raw", [2])
    (tmp_path / "old.json").write_text(json.dumps(content))
    with pytest.raises(UsageError, match=rf"old\.json.*{message}"):
        build(tactile(tmp_path, pack="none", import_splits=tmp_path / "old.json"))


@pytest.mark.reference
def test_the_real_schema_builds_and_its_per_frame_split_leaks(tmp_path):
    raw = SHARED / "data/tactile"
    report = build(configure(TactileDataset, raw, tmp_path, pack="none", import_splits=raw / "splits.json"))
    assert (row_counts(report), report.splits.sizes) == ({"kept": 104}, {"train": 75, "val": 12, "test": 17})
    assert "leak 7 of their 8 groups" in report.splits.notes[0]


def test_a_splits_file_of_gigabytes_is_refused_unread(tmp_path):
    write_tactile(tmp_path / "raw", [2])
    (file := tmp_path / "splits.json").touch()
    os.truncate(file, 1 << 40)
    with pytest.raises(UsageError, match=r"splits\.json holds .* at most 512 MiB$"):
        build(tactile(tmp_path, import_splits=file))
