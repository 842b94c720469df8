"""Rows of Parquet shards, a few at a time, however large the row groups are."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robo_assets.datasets.shards.shard import FAILED_DOWNLOAD, FILTERED, Row, Verdict
from robo_assets.engine.errors import BadInput, Filtered, first_few
from robo_assets.formats.arrow_errors import arrow_damage

MAX_ROWS = 2_000_000
"""Per shard. A few bytes of Parquet can claim billions of empty rows."""

IMAGE_COLUMNS = ("jpg", "png", "webp", "image")
CAPTION_COLUMNS = ("TEXT", "caption")
_DOWNLOAD_COLUMNS = ("key", "status", "error_message", *CAPTION_COLUMNS)
_BYTES = (pa.binary(), pa.large_binary(), pa.binary_view(), pa.null())
_TEXT = (pa.string(), pa.large_string(), pa.string_view())


def open_parquet(path: Path) -> pq.ParquetFile:
    path.stat()  # Arrow's own error has no `filename`, by which a missing input is told from a broken machine.
    # Without a buffer size, or with pre-buffering, Arrow reads a row group's whole column at once.
    return pq.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)


def column_names(path: Path) -> list[str]:
    with arrow_damage(path), open_parquet(path) as file:
        return list(file.schema_arrow.names)


def is_url_list(names: Sequence[str]) -> bool:
    """LAION's published metadata, which is img2dataset's input."""
    return "url" in map(str.lower, names) and not {"status", *IMAGE_COLUMNS} & set(names)


def image_column(path: Path, schema: pa.Schema) -> str:
    name = next((name for name in IMAGE_COLUMNS if schema.names.count(name) == 1), None)
    if name is None:
        if is_url_list(schema.names):
            raise Filtered("a list of URLs; download it with img2dataset")
        advice = f", or a folder {path.stem} or {path.stem}.tar beside it" if "status" in schema.names else ""
        raise BadInput(
            f"{path} has the columns {first_few(schema.names, 10)}; wanted one of {list(IMAGE_COLUMNS)}{advice}"
        )
    found = schema.field(name).type
    if pa.types.is_struct(found) and found.get_field_index("bytes") >= 0:
        found = found.field("bytes").type
    if (found.value_type if pa.types.is_dictionary(found) else found) not in _BYTES:
        raise BadInput(f"{path}: the column {name!r} holds {found}; wanted bytes, or a struct with a field 'bytes'")
    return name


def image_bytes(column: Any) -> Any:
    return pc.struct_field(column, "bytes") if pa.types.is_struct(column.type) else column


def parquet_rows(path: Path, downloads: bool, images: bool = True) -> Iterator[Row]:
    """Every row in the file's order. Unless they are `downloads` with a key, a row's key is its position."""
    with arrow_damage(path), open_parquet(path) as file:
        schema = file.schema_arrow
        image = [image_column(path, schema)] if images else []
        _limit_rows(path, file)
        others = [name for name in _DOWNLOAD_COLUMNS if downloads and schema.names.count(name) == 1]
        position = 0
        for batch in file.iter_batches(16 if images else 4096, columns=image + others, use_threads=False):
            columns = {name: as_bytes(batch[name]) for name in others}
            stored = image_bytes(batch[image[0]]) if images else None
            for number in range(batch.num_rows):
                values = {name: column[number] for name, column in columns.items()}
                yield _row(position, stored[number].as_py() if stored is not None else None, values)
                position += 1


def as_bytes(column: Any) -> list[bytes | None]:
    """Text as it is stored, so that one value that is not UTF-8 costs only its own row."""
    if column.type not in _BYTES + _TEXT:
        column = column.cast(pa.large_string())
    return list(column.cast(pa.large_binary()).to_pylist())


def _limit_rows(path: Path, file: pq.ParquetFile) -> None:
    rows = sum(file.metadata.row_group(number).num_rows for number in range(file.num_row_groups))
    if rows > MAX_ROWS:
        raise BadInput(f"{path} has {rows:,} rows; wanted at most {MAX_ROWS:,} in one shard")


def _row(position: int, image: bytes | None, values: dict[str, bytes | None]) -> Row:
    key = _readable(values.get("key")) or str(position)
    captions = (values.get(name) for name in CAPTION_COLUMNS)
    caption = next((text for text in captions if text and text.strip()), None)
    status = values.get("status")
    if status not in (None, b"success"):
        failure = _readable(values.get("error_message") or status).strip()
        return Row(key, caption=caption, verdict=Verdict(FILTERED, FAILED_DOWNLOAD, failure))
    return Row(key, image, caption)


def _readable(text: bytes | None) -> str:
    return (text or b"").decode(errors="backslashreplace")


def frame_columns(path: Path) -> list[str]:
    """The names of its `scalar_columns`, from the footer alone. It has none unless it is a readable shard of images."""
    try:
        with arrow_damage(path), open_parquet(path) as file:
            image_column(path, file.schema_arrow)
            return [field.name for field in file.schema_arrow if _scalar_type(field.type) is not None]
    except (BadInput, Filtered, FileNotFoundError):
        return []


def scalar_columns(path: Path) -> pa.Table:
    """Every column of numbers, truth values or text."""
    with arrow_damage(path), open_parquet(path) as file:
        _limit_rows(path, file)
        types = ((field.name, _scalar_type(field.type)) for field in file.schema_arrow)
        wanted = {name: kind for name, kind in types if kind is not None}
        table = file.read(list(wanted), use_threads=False)
        table.validate(full=True)
        return pa.table({name: table[name].cast(kind) for name, kind in wanted.items()})


def _scalar_type(stored: pa.DataType) -> pa.DataType | None:
    stored = stored.value_type if pa.types.is_dictionary(stored) else stored
    if stored in _TEXT:
        return pa.string()
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return stored if any(test(stored) for test in tests) else None
