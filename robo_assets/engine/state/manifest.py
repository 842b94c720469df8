"""`<out>/manifest/`: Parquet files with a row per usable sample. See docs/formats.md."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from robo_assets.engine.files import list_folder
from robo_assets.engine.splitter import MANIFEST_COLUMNS
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.receipts import FORMAT

_ROWS_PER_GROUP = 100_000
_ROWS_PER_FILE = 5_000_000
# Many small tables cost more memory than their rows do.
_TABLES_PER_MERGE = 256


class ManifestWriter:
    """Streams tables into numbered files, holding about one row group at a time."""

    def __init__(self, output: Callable[[str], Path]) -> None:
        self.sizes: Counter[str] = Counter()
        self._output = output
        self._schema = pa.schema([(column.name, pa.string()) for column in MANIFEST_COLUMNS])
        self._tables: list[pa.Table] = []
        self._buffered = 0
        self._writer: pq.ParquetWriter | None = None
        self._files = 0
        self._rows_in_file = 0

    def add(self, rows: pa.Table) -> None:
        for column in MANIFEST_COLUMNS:
            if rows.schema.field(column.name).type != pa.string() or rows[column.name].null_count:
                raise TypeError(f"the manifest column {column.name!r} must hold strings and no nulls")
        self._schema = rows.schema
        self._tables.append(rows)
        self._buffered += rows.num_rows
        if self._buffered >= _ROWS_PER_GROUP:
            self._flush()
        elif len(self._tables) >= _TABLES_PER_MERGE:
            self._tables = [pa.concat_tables(self._tables).combine_chunks()]

    def close(self) -> None:
        if self._buffered or not self._files:
            self._flush()
        if self._writer is not None:
            self._writer.close()

    def _flush(self) -> None:
        table = pa.concat_tables(self._tables or [self._schema.empty_table()]).combine_chunks()
        self._tables, self._buffered = [], 0
        self.sizes.update({each["values"]: each["counts"] for each in pc.value_counts(table["split"]).to_pylist()})
        if self._writer is None:
            schema = self._schema.with_metadata({"robo_assets.format": str(FORMAT)})
            path = self._output(f"manifest/part-{self._files:05d}.parquet")
            self._writer, self._files = pq.ParquetWriter(path, schema, compression="zstd"), self._files + 1
        self._writer.write_table(table)
        self._rows_in_file += table.num_rows
        if self._rows_in_file >= _ROWS_PER_FILE:
            self._writer.close()
            self._writer, self._rows_in_file = None, 0


def manifest_files(layout: Layout) -> list[Path]:
    return [Path(file) for file in list_folder(layout.manifest) if file.name.endswith(".parquet")]


def leaked_groups(layout: Layout, most_groups: int = 200_000) -> list[str]:
    """Groups that stand in two splits. Past `most_groups` it tests the first so many against the whole manifest."""
    sample = pa.table({"group": pa.array([], pa.string()), "split": pa.array([], pa.string())})
    for file in manifest_files(layout):
        for batch in pq.ParquetFile(file).iter_batches(1_000_000, columns=["group", "split"]):
            if sample.num_rows >= most_groups:
                batch = batch.filter(pc.is_in(batch["group"], sample["group"].combine_chunks()))
            both = pa.concat_tables([sample, pa.Table.from_batches([batch]).cast(sample.schema)])
            sample = both.group_by(["group", "split"]).aggregate([])
    splits = sample.group_by("group").aggregate([("split", "count")])
    return sorted(splits.filter(pc.greater(splits["split_count"], 1))["group"].to_pylist())
