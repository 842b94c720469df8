"""An episode's instructions: from the task table by each row's `task_index`, or from DROID's own columns."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import msgspec
import pyarrow as pa

from robo_assets.engine.errors import BadInput
from robo_assets.episodes.sources.lerobot.columns import first_value
from robo_assets.episodes.sources.lerobot.metadata import read_lines
from robo_assets.episodes.sources.lerobot.parquet import Stamp, open_parquet, stamp_of

TASK = "task_index"
INSTRUCTIONS = ("language_instruction", "language_instruction_2", "language_instruction_3")
# pandas stores the text, which is its index, under this name if the index has none.
_UNNAMED = "__index_level_0__"


class _Task(msgspec.Struct, gc=False):
    task_index: int
    task: str | None


def task_texts(path: Path, indices: Iterable[int]) -> Iterator[str]:
    texts = read_tasks(path)
    for index in indices:
        if index not in texts:
            raise BadInput(f"{path} has no task {index}, which the episode's task_index names")
        yield texts[index]


def read_tasks(path: Path) -> dict[int, str]:
    return _read_tasks(path, stamp_of(path))


def spare_instruction(table: pa.Table) -> str:
    """For an episode whose task is blank: the first of `INSTRUCTIONS` that has text."""
    texts = (first_value(table, name) for name in INSTRUCTIONS if name in table.column_names)
    return next((text for text in texts if isinstance(text, str) and text.strip()), "")


@lru_cache(maxsize=2)
def _read_tasks(path: Path, stamp: Stamp) -> dict[int, str]:
    tasks = read_lines(path, _Task, "task") if path.suffix == ".jsonl" else _read_table(path)
    return {each.task_index: each.task or "" for each in tasks}


def _read_table(path: Path) -> list[_Task]:
    """Of tasks or of subtasks."""
    noun = path.stem.removesuffix("s")
    with open_parquet(path) as file:
        names = file.schema_arrow.names
        text = next((name for name in (noun, _UNNAMED) if name in names), None)
        if text is None or f"{noun}_index" not in names:
            raise BadInput(f"{path} has the columns {names}; wanted {noun}_index and {noun}")
        rows = file.read([f"{noun}_index", text], use_threads=False).rename_columns(["task_index", "task"]).to_pylist()
    try:
        return msgspec.convert(rows, list[_Task], strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path}: {error}; wanted a number and a text in each row") from None
