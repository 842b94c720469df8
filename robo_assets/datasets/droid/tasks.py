"""The task table, which gives the text of each row's `task_index`."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import msgspec

from robo_assets.datasets.droid.metadata import read_lines
from robo_assets.datasets.droid.parquet import open_parquet
from robo_assets.engine.errors import BadInput

# pandas stores the text, which is its index, under the second name if the index has none.
_TEXT_COLUMNS = ("task", "__index_level_0__")


class _Task(msgspec.Struct, gc=False):
    task_index: int
    task: str | None


def first_task(path: Path, indices: Iterable[int]) -> str:
    """The first of these tasks that has text."""
    status = path.stat()
    texts = _read_tasks(path, (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    for index in indices:
        if index not in texts:
            raise BadInput(f"{path} has no task {index}, which the episode's task_index names")
        if texts[index].strip():
            return texts[index]
    return ""


@lru_cache(maxsize=1)
def _read_tasks(path: Path, stamp: tuple[int, ...]) -> dict[int, str]:
    tasks = read_lines(path, _Task, "task") if path.suffix == ".jsonl" else _read_table(path)
    return {each.task_index: each.task or "" for each in tasks}


def _read_table(path: Path) -> list[_Task]:
    with open_parquet(path) as file:
        names = file.schema_arrow.names
        text = next((name for name in _TEXT_COLUMNS if name in names), None)
        if text is None or "task_index" not in names:
            raise BadInput(f"{path} has the columns {names}; wanted task_index and task")
        rows = file.read(["task_index", text], use_threads=False).rename_columns(["task_index", "task"]).to_pylist()
    try:
        return msgspec.convert(rows, list[_Task], strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {error}; wanted a number and a text in each row") from None
