"""The reference script's split: `train.txt` and `val.txt` hold positions in the list `data_info.json`."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from robo_assets.datasets.shards.catalog import IndexedShard
from robo_assets.datasets.shards.listed_rows import ListedRows, read_json
from robo_assets.datasets.shards.settings import MAX_LIST_MIB
from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text

_DATA_INFO = "data_info.json"


def list_files(folder: Path, raw: Path) -> tuple[Path, Path, Path]:
    data_info = folder / _DATA_INFO if (folder / _DATA_INFO).exists() else raw / _DATA_INFO
    return data_info, folder / "train.txt", folder / "val.txt"


def read_position_lists(folder: Path, raw: Path, shards: Sequence[IndexedShard]) -> ListedRows:
    data_info, *lists = list_files(folder, raw)
    entries = read_json(data_info, list[tuple[str, str, int]], "a list of [image file, caption file, row]")
    by_path = {shard.path: shard for shard in shards}

    @cache
    def shard_at(path: str) -> IndexedShard | None:
        # The paths are those of the machine that made the list, so the longest ending that is a shard here counts.
        parts = [part for part in path.replace("\\", "/").split("/") if part]
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        return next((by_path[ending] for ending in endings if ending in by_path), None)

    listed = ListedRows(data_info)
    for file in lists:
        for where, position in _positions(file, len(entries)):
            path, _, row = entries[position]
            shard = shard_at(path)
            if shard:
                listed.add(shard, [row], file.stem, where)
            else:
                listed.unknown_files.add(path)
    listed.require_a_match(shards)
    return listed


def _positions(file: Path, limit: int) -> Iterator[tuple[str, int]]:
    for number, line in enumerate(read_text(file, MAX_LIST_MIB).split("\n"), 1):
        text = line.strip()
        if text:
            where = f"{file}, line {number}"
            if not (text.isdecimal() and len(text) < 20 and int(text) < limit):
                raise BadInput(f"{where}: found {text[:40]!r}; wanted a position in {_DATA_INFO}, 0 to {limit - 1}")
            yield where, int(text)
