"""Instructions that only the task table and the rows' `task_index` can give."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from robo_assets.datasets.droid.sample import episode_files
from robo_assets_tests.datasets.droid import trees
from robo_assets_tests.datasets.droid.trees import annotation, droid
from robo_assets_tests.support import build


def add_task_indices(path, indices):
    pq.write_table(pq.read_table(path).append_column("task_index", pa.array(indices)), path)


def texts(out, *episodes):
    return [annotation(out, episode)["texts"][0] for episode in episodes]


def write_lines(raw, *tasks):
    lines = (json.dumps({"task_index": index, "task": task}, ensure_ascii=False) for index, task in enumerate(tasks))
    (raw / "meta/tasks.jsonl").write_text("\n".join(lines), encoding="utf-8-sig", newline="\r\n")


@pytest.mark.parametrize("index_name", ["task", None])
def test_with_no_tasks_column_the_text_comes_from_the_task_table(tmp_path, out, index_name):
    raw = trees.write_v3(tmp_path / "raw", [4] * 4, edit=lambda entries: [entry.pop("tasks") for entry in entries])
    add_task_indices(raw / "data/chunk-000/file-000.parquet", [1] * 4 + [0] * 4 + [2, 2, 0, 1] + [7] * 4)
    table = pd.DataFrame({"task_index": [0, 1, 2]}, pd.Index(["open", "shut", ""], name=index_name))
    table.to_parquet(raw / "meta/tasks.parquet")
    assert "tasks.parquet has no task 7" in trees.reasons(build(droid(raw)))["3"]
    assert texts(out, 0, 1, 2) == ["shut", "open", "open"]


def test_of_several_tasks_the_first_in_time_counts_and_only_that_annotation_follows_the_table(raw, out):
    trees.edit_entry(raw, 1, tasks=["put down", "pick up"])
    add_task_indices(episode_files(raw, 1)[0], [1] * 3 + [0] * 7)
    build(droid(raw))
    assert texts(out, 1) == ["put down"]
    for first in ("pick up", "hebe es auf, schön"):
        before = trees.stamps(out)
        write_lines(raw, "put down", first)
        build(droid(raw))
        assert texts(out, 1) == [first]
        assert trees.rewritten(out, before) == ["annotation/train/1.json"]
    write_lines(raw, "put down", ["a list"])
    assert "tasks.jsonl, line 2" in trees.reasons(build(droid(raw)))["1"]
