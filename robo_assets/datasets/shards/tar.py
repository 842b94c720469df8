"""Rows of webdataset tar shards, and of folders of the same files.

Nothing is ever extracted from a tar, so a member's name leads nowhere.
"""

import io
import json
import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from robo_assets.datasets.shards.parquet import CAPTION_COLUMNS, parquet_rows
from robo_assets.datasets.shards.shard import IMAGE_SUFFIXES, MAX_CAPTION_BYTES, MAX_IMAGE_BYTES, Row, too_many_bytes
from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import is_clutter

Members = dict[str, tuple[int, int]]
"""One sample's files by suffix, each as offset and length."""


class _CappedFile(io.BufferedReader):
    """`tarfile` sets aside as much memory as a header asks for."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or not 0 <= size <= MAX_IMAGE_BYTES:
            raise tarfile.ReadError(f"a header claims to be {size} bytes long")
        return super().read(size)


def tar_rows(path: Path, table: Path | None) -> Iterator[Row]:
    """The archive's samples in order, then the rows that only `table` lists, which are the failed downloads."""
    with _CappedFile(io.FileIO(path)) as file:

        def read(members: Members, suffix: str, limit: int) -> bytes:
            offset, length = members[suffix]
            file.seek(offset)
            return file.read(min(length, limit + 1))

        samples = _samples(path, file)
        yield from _with_table((_row(key, members, partial(read, members)) for key, members in samples.items()), table)


def folder_rows(folder: Path, names: Sequence[str], table: Path | None) -> Iterator[Row]:
    """As `tar_rows`, for img2dataset's `files` output."""

    def read(key: str, suffix: str, limit: int) -> bytes:
        path = folder / f"{key}.{suffix}"
        with open(path, "rb") as file:
            return file.read(min(path.stat().st_size, limit + 1))

    samples: dict[str, Members] = {}
    for name in names:
        key, _, suffix = name.partition(".")
        samples.setdefault(key, {})[suffix] = 0, (folder / name).stat().st_size
    return _with_table((_row(key, members, partial(read, key)) for key, members in samples.items()), table)


def _with_table(rows: Iterable[Row], table: Path | None) -> Iterator[Row]:
    listed = {row.key: row for row in parquet_rows(table, downloads=True, images=False)} if table else {}
    for row in rows:
        twin = listed.pop(row.key, None)
        yield replace(row, caption=twin.caption) if twin and not row.caption else row
    yield from listed.values()


def _samples(path: Path, file: _CappedFile) -> dict[str, Members]:
    samples: dict[str, Members] = {}
    size = path.stat().st_size
    try:
        with tarfile.open(fileobj=file, mode="r:", encoding="utf-8", errors="backslashreplace") as archive:
            for member in archive:
                if member.size < 0 or not member.offset < archive.offset <= size:
                    raise tarfile.ReadError(f"{member.name} runs past the end")
                folder, name = posixpath.split(posixpath.normpath(member.name))
                if member.isfile() and not member.issparse() and not is_clutter(name):
                    stem, _, suffix = name.partition(".")
                    members = samples.setdefault(posixpath.join(folder, stem), {})
                    if suffix.lower() in members:
                        raise tarfile.ReadError(f"it holds {member.name} twice")
                    members[suffix.lower()] = member.offset_data, member.size
            # `tarfile` takes a cut or a damaged header for the end of the archive.
            file.seek(archive.offset)
            if file.read(2 * tarfile.BLOCKSIZE) != bytes(2 * tarfile.BLOCKSIZE):
                raise tarfile.ReadError(f"no end-of-archive mark at byte {archive.offset:,}")
    except (tarfile.TarError, ValueError, OverflowError, IndexError, RecursionError) as error:
        raise BadInput(f"{path} is unfinished or damaged: {error}") from None
    return samples


def _row(key: str, members: Members, read: Callable[[str, int], bytes]) -> Row:
    caption = None
    if "txt" in members:
        caption = read("txt", MAX_CAPTION_BYTES)
    elif "json" in members:
        caption = _caption_in(read("json", MAX_CAPTION_BYTES))
    suffix = next((suffix for suffix in IMAGE_SUFFIXES if suffix in members), None)
    if suffix is None:
        return Row(key, caption=caption)
    offset, length = members[suffix]
    if length > MAX_IMAGE_BYTES:
        return Row(key, verdict=too_many_bytes("the image", MAX_IMAGE_BYTES))
    return Row(key, read(suffix, length), caption, offset, length)


def _caption_in(metadata: bytes) -> bytes | None:
    try:
        fields = json.loads(metadata)
    except (ValueError, RecursionError):
        return None
    texts = (fields.get(name) for name in CAPTION_COLUMNS if isinstance(fields, dict))
    return next((text.encode(errors="surrogatepass") for text in texts if isinstance(text, str) and text), None)
