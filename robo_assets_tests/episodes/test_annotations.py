"""What a LeRobot dataset says beside its rows travels with its episodes."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.readers.episodes import open_episodes
from robo_assets_tests.episodes.hdf5_files import write_aloha
from robo_assets_tests.judges.lerobot import read_with_lerobot
from robo_assets_tests.support import build, configure

GROUPS = {"left": {"start": 0, "end": 7, "range": [-1, 1]}, "right": {"start": 7, "end": 14}}
MODALITY = {
    "state": GROUPS,
    "action": GROUPS,
    "video": {},
    "annotation": {"human.validity": {}},
}


def message(content, time):
    return {
        "role": "assistant",
        "content": content,
        "style": "subtask",
        "timestamp": time,
        "camera": None,
        "tool_calls": None,
    }


@pytest.fixture(scope="module")
def raw(tmp_path_factory):
    """Two episodes of 8 rows at 10 Hz. Episode 1 reaches, lifts from row 3 and places from row 6."""
    folder = tmp_path_factory.mktemp("annotated")
    for number in range(2):
        write_aloha(folder / f"hdf5/episode_{number}.hdf5", seed=number, cameras=())
    build(configure(EpisodesDataset, folder / "hdf5", raw := folder / "raw", fps=10, instruction="Tidy"))
    said = [message("reach", 0), message("lift", 0.25), message("place", 0.6)]
    event = {"role": "user", "content": "careful", "style": "interjection", "camera": None, "tool_calls": None}
    added = {
        "subtask_index": [0] * 8 + [3, 3, 3, 2, 2, 2, 1, 1],
        "annotation.human.validity": [1] * 8 + [2] * 8,
        "language_persistent": [[message("wait", 0)]] * 8 + [said] * 8,
        "language_events": [[event] if row == 13 else [] for row in range(16)],
    }
    steps = [{"start_frame": 0, "end_frame": 2}, {"start_frame": 2, "end_frame": 8}]
    own = {"operator": [None, "b"], "action_config": [[], steps], "source_metadata": ["{}", "{}"]}
    for pattern, columns in (("data/*/*.parquet", added), ("meta/episodes/*/*.parquet", own)):
        (path,) = raw.glob(pattern)
        pq.write_table(pa.table(pq.read_table(path).to_pydict() | columns), path)
    for noun, texts in (("task", ["Tidy", "invalid", "valid"]), ("subtask", ["wait", "place", "lift", "reach"])):
        pd.DataFrame({f"{noun}_index": range(len(texts))}, texts).to_parquet(raw / f"meta/{noun}s.parquet")
    info = json.loads((raw / "meta/info.json").read_text())
    info["features"] |= {name: {"dtype": "language" if "language" in name else "int64", "shape": [1]} for name in added}
    info["features"]["observation.state"]["names"] = [f"motor_{number}" for number in range(14)]
    (raw / "meta/info.json").write_text(json.dumps(info))
    (raw / "meta/modality.json").write_text(json.dumps(MODALITY))
    (raw / "meta/notes.md").write_text("Recorded on a Tuesday.")
    return raw


def convert(raw, out, **settings):
    build(dataset := configure(EpisodesDataset, raw, out, exclude=["0"], **settings))
    return dataset, pq.read_table(next(out.glob("data/*/*.parquet"))).to_pydict()


def late_start(episode):
    return episode[2:]


def said_in(rows):
    return [(each["content"], round(each["timestamp"], 3)) for each in rows["language_persistent"][-1]]


def test_all_of_it_is_renumbered_with_its_episode(raw, tmp_path):
    dataset, rows = convert(raw, tmp_path)
    assert "Not carried: meta/notes.md (no output has a place for it)" in dataset.warnings()
    assert json.loads((tmp_path / "meta/modality.json").read_text()) == MODALITY
    subtasks, tasks = (pd.read_parquet(tmp_path / f"meta/{name}.parquet").index for name in ("subtasks", "tasks"))
    assert subtasks[rows["subtask_index"]].tolist() == ["reach"] * 3 + ["lift"] * 3 + ["place"] * 2
    assert tasks.tolist() == ["Tidy", "valid"] and rows["annotation.human.validity"] == [1] * 8
    assert said_in(rows) == [("reach", 0), ("lift", 0.25), ("place", 0.6)]
    (entry,) = pq.read_table(tmp_path / "meta/episodes").to_pylist()
    assert (entry["episode_index"], entry["operator"], len(entry["action_config"])) == (0, "b", 2)
    assert open_episodes(raw).schema.labels(["observation.state"])[6:8] == ["left_6", "right_0"]


def test_it_follows_cuts_thinning_and_chosen_dimensions(raw, tmp_path):
    right = {"use": "select", "column": "state", "dims": list(range(7, 14))}
    _, rows = convert(raw, tmp_path, transforms=[late_start, right], frame_step=2)
    assert said_in(rows) == [("reach", 0), ("lift", 0.15), ("place", 0.4)]
    assert [len(events) for events in rows["language_events"]] == [0, 1, 0]
    (entry,) = pq.read_table(tmp_path / "meta/episodes").to_pylist()
    assert entry["action_config"] == [{"start_frame": 0, "end_frame": 3}]
    assert json.loads((tmp_path / "meta/modality.json").read_text())["state"] == {"right": {"start": 0, "end": 7}}


def test_version_2_1_has_the_texts_and_the_fields(raw, tmp_path):
    _, rows = convert(raw, tmp_path, output="lerobot_v21", groot={})
    assert rows["subtask"][3] == json.loads(rows["source.language_persistent"][3])[0]["content"] == "lift"
    assert json.loads((tmp_path / "meta/episodes.jsonl").read_text())["operator"] == "b"
    assert json.loads((tmp_path / "meta/modality.json").read_text()) == MODALITY


@pytest.mark.readers
def test_the_newest_lerobot_opens_it(raw, tmp_path):
    convert(raw, tmp_path)
    rows = read_with_lerobot(tmp_path, newest=True).rows
    assert [each["content"] for each in rows["language_persistent"][0]] == ["reach", "lift", "place"]
    assert np.array_equal(rows["subtask_index"], [0, 0, 0, 1, 1, 1, 2, 2])
