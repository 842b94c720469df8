"""Finds LAION shards at any depth, from file names alone."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from robo_assets.datasets.shards.shard import IMAGE_SUFFIXES, Shard
from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import list_folder

SHARDS_PER_PARTITION = 100
_TSV_FOLDER = "output_"
_SAMPLE_FILE = re.compile(rf"[0-9]+\.({'|'.join(IMAGE_SUFFIXES)}|txt|json)")
_STATS = "_stats.json"
# A number that stands alone, as in cc12m-0042 and train-00042-of-00100; failing that, one that ends the name.
_NUMBER = re.compile(r"(?<![^\W_])[0-9]+(?![^\W_])|[0-9]+$")


def find_shards(raw: Path, captions: Path | None) -> Iterator[Shard]:
    """Folder by folder, in order of name. A folder that links lead to twice is listed once."""
    seen = {os.path.realpath(raw)}
    # Caption tables are not shards. They may also lie directly in `raw`.
    caption_folder = os.path.realpath(captions) if captions else None
    pending = [""]
    while pending:
        prefix = pending.pop()
        folder = os.path.join(raw, prefix)
        names, children = [], []
        for entry in list_folder(folder):
            if not entry.is_dir():
                names.append(entry.name)
                continue
            real = os.path.realpath(entry.path)
            if real not in seen:
                seen.add(real)
                children.append(entry.name)
        present = set(names)
        folders = {name: _loose_files(folder, name, present) for name in children}
        loose = {name: members for name, members in folders.items() if members is not None}
        pending += (f"{prefix}{name}/" for name in reversed(children) if name not in loose)
        if os.path.realpath(folder) != caption_folder:
            yield from _downloads(prefix, names, loose)
        yield from _tsv_files(raw, prefix, names, captions)


def partition_of(shard: Shard) -> str:
    folder, slash, name = shard.path.rpartition("/")
    number = _NUMBER.search(name.rpartition(".")[0] or name)
    return f"{folder}{slash}{int(number[0]) // SHARDS_PER_PARTITION if number else 0:03d}"


def caption_table(tsv_folder: str) -> str:
    return f"{tsv_folder.removeprefix(_TSV_FOLDER)}.parquet"


def may_be_url_lists(shards: Sequence[Shard]) -> bool:
    """Whether only opening the files can tell them from LAION's metadata."""
    return all(shard.format == "parquet" and not shard.stats for shard in shards)


def are_url_lists(raw: Path, shards: Sequence[Shard]) -> bool:
    from robo_assets.datasets.shards.parquet import column_names, is_url_list

    try:
        return all(is_url_list(column_names(raw / shard.path)) for shard in shards)
    except (BadInput, FileNotFoundError):
        return False


def no_shards_message(raw: Path) -> str:
    return f"{raw} holds no shards: looked at any depth for *.parquet, *.tar, NNNNN/*.jpg and {_TSV_FOLDER}*/*.tsv"


def url_lists_message(raw: Path) -> str:
    return (
        f"{raw} holds only lists of URLs, and nothing is fetched from them. Download the images with img2dataset "
        "(https://github.com/rom1504/img2dataset), as files, parquet or webdataset, and use its output folder."
    )


def _loose_files(parent: str, name: str, beside: Collection[str]) -> tuple[str, ...] | None:
    """What is to be read in a shard of img2dataset's `files` output. None for any other folder."""
    if not name.isdecimal() or f"{name}.tar" in beside:
        return None
    names = [entry.name for entry in list_folder(os.path.join(parent, name))]
    members = list(filter(_SAMPLE_FILE.fullmatch, names))
    # The folder of a shard whose downloads all failed is empty.
    is_shard = any(each.endswith(IMAGE_SUFFIXES) for each in members) if names else f"{name}.parquet" in beside
    if not is_shard or any(each.endswith((".parquet", ".tar")) for each in names):
        return None
    texts = {each.removesuffix("txt") for each in members if each.endswith(".txt")}
    return tuple(each for each in members if each.removesuffix("json") not in texts)


def _downloads(prefix: str, names: Sequence[str], loose: Mapping[str, tuple[str, ...]]) -> Iterator[Shard]:
    present = set(names)
    has_stats = any(name.endswith(_STATS) for name in names)
    for name in sorted([*names, *loose]):
        stem, _, suffix = (name, "", "files") if name in loose else name.rpartition(".")
        is_table = suffix == "parquet" and (f"{stem}.tar" in present or stem in loose)
        if (suffix not in ("parquet", "tar") and name not in loose) or not stem or is_table:
            continue
        base = prefix + stem
        stats = base + _STATS if stem + _STATS in present else ""
        problem = ""
        # img2dataset writes the stats last. A folder without any was copied without them, or made by another tool.
        if has_stats and not stats and stem.isdigit():
            problem = (
                f"{prefix}{name} is unfinished: other shards there have a stats file, and {base}{_STATS} is missing"
            )
        table = f"{base}.parquet" if f"{stem}.parquet" in present else ""
        if name in loose:
            yield Shard(base, base, "files", table, stats, problem, loose[name])
        elif suffix == "tar":
            yield Shard(base, prefix + name, "tar", table, stats, problem)
        else:
            yield Shard(base, prefix + name, "parquet", "", stats, problem)


def _tsv_files(raw: Path, prefix: str, names: Sequence[str], captions: Path | None) -> Iterator[Shard]:
    folder = os.path.basename(prefix.rstrip("/")) or raw.name
    # Anywhere else, a TSV file is most likely a list of URLs.
    if not (folder.startswith(_TSV_FOLDER) or (captions and prefix)):
        return
    table = caption_table(folder)
    for path in (prefix + name for name in names if name.endswith(".tsv")):
        if captions is None:
            yield Shard(path, path, "tsv", problem=f"{path} has no captions: set `captions` to the folder of {table}")
        else:
            folder_of_tables = captions.relative_to(raw) if captions.is_relative_to(raw) else captions
            yield Shard(path, path, "tsv", str(folder_of_tables / table))
