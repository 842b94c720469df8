import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from robo_assets.datasets.droid.sample import episode_files
from robo_assets.datasets.droid.settings import DROID_CAMERAS
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import BadInput
from robo_assets.episodes.record import Feature, View
from robo_assets.episodes.sources.lerobot.listing import V3_TABLES
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import GRIPPER, POSE, edit_info, grey, reasons
from robo_assets_tests.episodes.recordings import decoded, manifest_of, pictures, rows_of
from robo_assets_tests.support import build, configure, outcomes

WRIST = DROID_CAMERAS[2]
VIDEOS = {name: {"dtype": "video", "shape": [30, 48, 3]} for name in DROID_CAMERAS}
LENGTHS = (5, 9, 6)


def convert(raw, **settings):
    return build(configure(EpisodesDataset, raw, raw.parent / "out", **settings))


def write_videos(raw, version):
    trees.write_v3(raw, LENGTHS, (2, 99, 1, 2)) if version == 3 else trees.write_v2(raw, dict(enumerate(LENGTHS)))
    edit_info(raw, features=VIDEOS)
    return raw


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": "frame.png"}


def write_images(raw, edit=lambda rows: None):
    """Version 3.0 in one table, whose row groups cut through episodes."""
    rows, entries = [], []
    for number, length in enumerate(LENGTHS):
        place = {"data/chunk_index": 0, "data/file_index": 0, "dataset_from_index": len(rows)}
        entries.append({"episode_index": number, "length": length, "dataset_to_index": len(rows) + length, **place})
        for row, frame in enumerate(pictures(number, length)):
            own = {"image": png(frame), "state": [number, row / 2], "actions": [row, -1.0], "task_index": row // 3 % 2}
            rows.append({"episode_index": number, "index": len(rows), "frame_index": row, **own})
    edit(rows)
    (path := raw / V3_TABLES.format(chunk_index=0, file_index=0)).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=7)
    trees.write_parquet(raw / "meta/episodes/chunk-000/file-000.parquet", pa.Table.from_pylist(entries))
    trees.write_parquet(raw / "meta/tasks.parquet", pa.table({"task_index": [0, 1], "task": ["reach", "greif zu"]}))
    features = {name: {"dtype": "float32", "shape": [2], "names": ["x", "y"]} for name in ("state", "actions")}
    features["image"] = {"dtype": "image", "shape": [3, 64, 96]}
    (raw / "meta/info.json").write_text(json.dumps({"codebase_version": "v3.0", "fps": 10, "features": features}))
    return raw


@pytest.mark.parametrize("version", [2, 3])
def test_columns_keep_their_names_and_values_and_the_numbering_is_new(tmp_path, version):
    raw = write_videos(tmp_path / "raw", version)
    assert not convert(raw, exclude=[0]).warnings
    found, wanted = rows_of(tmp_path / "out"), pa.concat_tables(trees.rows_of(at, LENGTHS[at]) for at in (1, 2))
    for name in set(wanted.column_names) - {"episode_index"}:
        assert found[name].tolist() == wanted[name].to_pylist()
    assert set(found) - set(wanted.column_names) == {"timestamp", "index", "task_index"}
    assert found["episode_index"].tolist() == [0] * 9 + [1] * 6
    frames = np.concatenate([decoded(path) for path in sorted(tmp_path.glob(f"out/videos/{WRIST}/*/*"))])
    levels = [grey(number, 2, row) for number in (1, 2) for row in range(LENGTHS[number])]
    np.testing.assert_allclose(frames.mean(axis=(1, 2, 3)), levels, atol=4)
    assert manifest_of(tmp_path / "out")["instruction"].tolist() == ["task 1", "task 2"]


def test_video_is_copied_unless_a_discarded_take_follows(tmp_path):
    raw = write_videos(tmp_path / "raw", 2)
    trees.write_greys(episode_files(raw, 1)[3], [grey(1, 2, row) for row in range(12)])
    settings = {"output": "lerobot_v21", "cameras": [WRIST]}
    assert "12 frames; wanted 9. If a discarded take" in reasons(convert(raw, **settings))["1"]
    convert(raw, allow_extra_frames=True, **settings)
    exact, cut, _ = map(decoded, sorted(tmp_path.glob("out/videos/*/*/*.mp4")))
    assert np.array_equal(exact, decoded(episode_files(raw, 0)[3]))
    np.testing.assert_allclose(cut.mean(axis=(1, 2, 3)), [grey(1, 2, row) for row in range(9)], atol=4)


def test_images_in_a_shared_table_are_each_episodes_own_and_tasks_change_by_row(tmp_path):
    episodes = open_episodes(write_images(tmp_path / "raw"))
    assert episodes.schema.cameras == {"image": View(64, 96)}
    assert (episodes.schema.state, episodes.schema.action) == (("state",), ("actions",))
    for number in (2, 0, 1):
        assert np.array_equal(list(episodes[number].frames("image")), pictures(number, LENGTHS[number]))
    assert episodes[1].instructions == ["reach"] * 3 + ["greif zu"] * 3 + ["reach"] * 3
    assert episodes[1].state[-1].tolist() == [1, 4]


def test_a_change_to_a_shared_table_encodes_only_the_episode_whose_images_changed(tmp_path):
    convert(raw := write_images(tmp_path / "raw"))
    write_images(raw, lambda rows: rows[6].update(image=png(pictures(7, 1)[0])))
    assert outcomes(convert(raw), "videos") == (1, 2, 0, 0)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"image": {"bytes": None, "path": "elsewhere.png"}}, "image of episode 1, frame 1: holds no image"),
        ({"image": {"bytes": b"\x89PNG\r\n\x1a\n", "path": ""}}, "image of episode 1, frame 1"),
        ({"state": [1.0, float("nan")]}, "state is NaN in row 1"),
        ({"actions": [1.0]}, "actions has 1 values in row 1 of the episode; wanted 2"),
        ({"actions": None}, "actions has 1 missing values"),
        ({"task_index": 5}, "tasks.parquet has no task 5"),
        ({"episode_index": 0}, "wanted rows 5 to 14"),
    ],
)
def test_a_bad_row_costs_one_episode(tmp_path, change, reason):
    episodes = open_episodes(write_images(tmp_path / "raw", lambda rows: rows[6].update(change)))
    with pytest.raises(BadInput, match=reason):
        len(episodes[1]), list(episodes[1].frames("image"))
    assert [len(list(episodes[number].frames("image"))) for number in (0, 2)] == [5, 6]


def test_what_cannot_be_carried_is_named_with_the_reason(tmp_path):
    raw = write_videos(tmp_path / "raw", 2)
    shutil.rmtree(episode_files(raw, 0)[1].parent)
    for number, length in enumerate(LENGTHS):
        path = episode_files(raw, number)[0]
        extra = {"annotation.human.validity": [1] * length, "grid": [[[1, 2, 3], [4, 5, 6]]] * length}
        pq.write_table(pa.table(pq.read_table(path).to_pydict() | extra | {"raw": [b"?"] * length}), path)
    declared = {
        "depth": {"dtype": "video", "shape": [30, 48, 3], "info": {"video.is_depth_map": True}},
        "force": {"dtype": "float32", "shape": [6]},
        "annotation.human.validity": {"dtype": "int64", "shape": [1]},
        "grid": {"dtype": "int64", "shape": [2, 3]},
    }
    edit_info(raw, features=VIDEOS | declared)
    episodes = open_episodes(raw)
    assert episodes.schema.left_out == {
        DROID_CAMERAS[0]: "meta/info.json declares it, and it has no video",
        "depth": "pictures that are neither RGB nor depth in a known unit do not survive video or JPEG",
        "force": "meta/info.json declares it, and the tables lack it",
        "annotation.human.validity": "it counts in a table of tasks that is missing, or has several numbers in a row",
        "raw": "it holds neither numbers nor text",
    }
    assert episodes.schema.columns["building"] == Feature("string")
    assert episodes.schema.state == (POSE, GRIPPER)
    assert episodes[0].columns["grid"][4].tolist() == [[1, 2, 3], [4, 5, 6]]
    assert len(list(episodes[0].frames(WRIST))) == 5


def test_a_partial_download_a_damaged_first_table_and_held_out_episodes(tmp_path):
    raw = trees.write_v2(tmp_path / "raw", dict.fromkeys(range(4), 4))
    edit_info(raw, features=VIDEOS, splits={"train": "0:3", "validation": "3:4"})
    episode_files(raw, 0)[0].write_bytes(b"PAR1")
    for path in episode_files(raw, 1):
        path.unlink()
    report = convert(raw)
    assert outcomes(report, "rows") == (2, 0, 1, 1)
    assert "episode_000000.parquet" in reasons(report)["0"]
    assert manifest_of(tmp_path / "out")["split"].to_dict() == {"2": "train", "3": "val"}
