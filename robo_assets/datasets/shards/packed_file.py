"""A packed shard: an uncompressed Arrow IPC file with the rows of the index, so any image is one seek away."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robo_assets.datasets.shards.columns import PACKED_COLUMNS
from robo_assets.datasets.shards.index_file import arrow_schema, read_index
from robo_assets.datasets.shards.shard import KEPT, Packing, Row
from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.hashing import hash_bytes
from robo_assets.formats.arrow_errors import arrow_damage
from robo_assets.media.images.decoding import decode, fit_short_side, squash
from robo_assets.media.images.pictures import Pixels

ROWS_PER_BATCH = 128
"""Every batch but the last has this many rows, which is how a row is found without reading the others."""


def write_packed(rows: Iterable[Row], index: Path, packing: Packing, kept_hash: str, path: Path) -> None:
    schema = _schema(packing, kept_hash)
    records = _records(rows, index, packing)
    with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, schema) as writer:
        for batch in iter(lambda: list(islice(records, ROWS_PER_BATCH)), []):
            writer.write_batch(pa.RecordBatch.from_pylist(batch, schema))


def open_packed(path: Path) -> pa.RecordBatchFileReader:
    """Its batches point into the page cache, which every process shares. It holds no file descriptor."""
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file.read_buffer(), options=pa.ipc.IpcReadOptions(use_threads=False))


def kept_hash_of(file: pa.RecordBatchFileReader) -> str:
    return str(json.loads(file.schema.metadata[b"robo_assets"])["kept_hash"])


def stored_image(batch: pa.RecordBatch, number: int, packing: Packing) -> bytes | Pixels:
    """Encoded bytes, or a read-only view of pixels."""
    stored = batch.column(0)[number].as_buffer()
    if packing.size is None:
        return bytes(stored.to_pybytes())
    height = packing.size if packing.square else batch.column(1)[number].as_py()
    return np.frombuffer(stored, np.uint8).reshape(height, -1, 3)


def confirm_packed(path: Path, index: Path, packing: Packing, kept_hash: str, batches: int | None = None) -> None:
    """`BadInput` unless it holds the index's rows, undamaged. `batches` limits how many are read, evenly spread."""
    wanted = read_index(index, ["id", "caption", "outcome"])
    with arrow_damage(path):
        file = open_packed(path)
        if not file.schema.equals(_schema(packing, kept_hash), check_metadata=True):
            raise BadInput(f"{path} was not packed from this index with these settings")
        count = -(-wanted.num_rows // ROWS_PER_BATCH)
        if file.num_record_batches != count:
            raise BadInput(f"{path} has {file.num_record_batches} batches; wanted {count}")
        for number in range(0, count, max(1, count // (batches or count or 1))):
            batch = file.get_batch(number)
            batch.validate(full=True)
            rows = wanted.slice(number * ROWS_PER_BATCH, ROWS_PER_BATCH).to_pylist()
            if batch.num_rows != len(rows):
                raise BadInput(f"{path}: batch {number} has {batch.num_rows} rows; wanted {len(rows)}")
            for found, row in zip(batch.to_pylist(), rows, strict=True):
                if not _is_sound(found, row, packing):
                    raise BadInput(f"{path}: the row {row['id']} is damaged")


def _is_sound(found: dict[str, Any], row: dict[str, Any], packing: Packing) -> bool:
    image = found["image"]
    if (found["id"], found["caption"], image is not None) != (row["id"], row["caption"], row["outcome"] == KEPT):
        return False
    if image is None:
        return True
    whole = packing.size is None or len(image) == (found["height"] or 0) * (found["width"] or 0) * 3
    return whole and found["hash"] == hash_bytes(image)


def _schema(packing: Packing, kept_hash: str) -> pa.Schema:
    return arrow_schema(PACKED_COLUMNS, {"rows_per_batch": ROWS_PER_BATCH, "kept_hash": kept_hash, **asdict(packing)})


def _records(rows: Iterable[Row], index: Path, packing: Packing) -> Iterator[dict[str, Any]]:
    source = iter(rows)
    for record in read_index(index, ["id", "caption", "outcome", "content_hash", "height", "width"]).to_pylist():
        row = next(source, None)
        if record["outcome"] != KEPT:
            yield {"id": record["id"], "caption": record["caption"]}
        elif row is None or row.image is None or hash_bytes(row.image) != record["content_hash"]:
            # Not the shard's fault, so not `BadInput`: the next build indexes it again.
            raise RunFailed(f"the image {record['id']} changed after it was indexed; build again")
        elif packing.size is None:
            yield record | {"image": row.image, "hash": record["content_hash"]}
        else:
            pixels = (squash if packing.square else fit_short_side)(decode(row.image), packing.size)
            image = pixels.tobytes()
            yield record | {"image": image, "hash": hash_bytes(image), "height": len(pixels), "width": pixels.shape[1]}
