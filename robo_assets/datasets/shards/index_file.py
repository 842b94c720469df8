"""The index of one shard: a Parquet file with a row for each of the shard's, kept or not."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from itertools import count, islice
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from robo_assets.datasets.shards.columns import INDEX_COLUMNS, SOURCE_PREFIX
from robo_assets.datasets.shards.parquet import column_names, open_parquet, scalar_columns
from robo_assets.datasets.shards.rows import ImageLook, Judged, judge, read_rows
from robo_assets.datasets.shards.shard import (
    FAILED_DOWNLOAD,
    FILTERED,
    KEPT,
    REJECTED,
    Row,
    Rules,
    Shard,
    Verdict,
    count_name,
)
from robo_assets.engine.errors import BadInput
from robo_assets.engine.files import read_text
from robo_assets.engine.step import Column
from robo_assets.formats.arrow_errors import arrow_damage

VERSION = 1
ROWS_PER_GROUP = 1000
MISSING = "rows missing: the stats file counts more"


def arrow_schema(columns: Sequence[Column], metadata: Mapping[str, Any]) -> pa.Schema:
    fields = [(column.name, pa.type_for_alias(column.type)) for column in columns]
    return pa.schema(fields, {"robo_assets": json.dumps(metadata, sort_keys=True)})


@dataclass(slots=True)
class Summary:
    rows: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    images_hash: str = ""
    """Changes when any row's image does, whatever the rules."""
    kept_hash: str = ""
    """Changes when a packed shard would."""


class _Stats(msgspec.Struct):
    count: int
    successes: int


class _Hashes:
    def __init__(self) -> None:
        self._images, self._packed = xxhash.xxh3_128(), xxhash.xxh3_128()

    def add(self, key: str, outcome: str, content_hash: str | None, caption: str | None) -> None:
        self._images.update(f"{content_hash},".encode())
        self._packed.update(msgspec.json.encode([key, outcome == KEPT and content_hash, caption]))

    def digests(self) -> tuple[str, str]:
        return self._images.hexdigest(), self._packed.hexdigest()


def hashes_in(path: Path, shard_id: str) -> tuple[str, str]:
    """The `images_hash` and `kept_hash` that the index at `path` was written with."""
    hashes = _Hashes()
    columns = read_index(path, ["id", "outcome", "content_hash", "caption"]).to_pydict()
    for sample_id, *row in zip(*columns.values(), strict=True):
        hashes.add(sample_id.removeprefix(f"{shard_id}:"), *row)
    return hashes.digests()


def write_index(raw: Path, shard: Shard, rules: Rules, path: Path) -> Summary:
    summary = Summary()
    groups = _row_groups(raw, shard, rules, {}, summary)
    first = next(groups)
    with pq.ParquetWriter(path, first.schema, compression="zstd", write_page_checksum=True) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)
    return summary


def confirm_index(raw: Path, shard: Shard, rules: Rules, path: Path) -> Summary:
    """`BadInput` unless `path` is what `write_index` would write. Images that it knows are not decoded again."""
    with arrow_damage(path), open_parquet(path) as file:
        found = file.read(use_threads=False)
    expected = _schema(rules)
    if found.schema.metadata != expected.metadata or list(found.schema)[: len(expected)] != list(expected):
        raise BadInput(f"{path} is not an index made with these settings")
    measured = found.select(["content_hash", "width", "height", "perceptual_hash"]).drop_null()
    known = {row.pop("content_hash"): ImageLook(**row) for row in measured.to_pylist()}
    summary = Summary()
    wanted = pa.concat_tables(_row_groups(raw, shard, rules, known, summary))
    # Compared as text, because a source column may hold NaN, which is not equal to itself.
    if repr(found.to_pydict()) != repr(wanted.to_pydict()):
        raise BadInput(f"{path} does not describe {raw / shard.path} as it is now")
    return summary


def read_index(path: Path, columns: Sequence[str]) -> pa.Table:
    with arrow_damage(path), open_parquet(path) as file:
        return file.read(columns, use_threads=False)


def kept_rows(path: Path, columns: Sequence[str] = ()) -> pa.Table:
    """`row`, `width`, `height` and those of `columns` that the index has, for the rows that were kept."""
    table = read_index(path, ["outcome", "row", "width", "height", *columns])
    return table.filter(pc.equal(table["outcome"], KEPT))


def source_columns(path: Path) -> list[str]:
    """The shard's own columns that its index holds."""
    return [name.removeprefix(SOURCE_PREFIX) for name in column_names(path) if name.startswith(SOURCE_PREFIX)]


def _schema(rules: Rules) -> pa.Schema:
    return arrow_schema(INDEX_COLUMNS, {"version": VERSION, **asdict(rules)})


def _row_groups(
    raw: Path, shard: Shard, rules: Rules, known: dict[str, ImageLook], summary: Summary
) -> Iterator[pa.Table]:
    """At least one table, even for an empty shard. `summary` is whole once they have all been taken."""
    records = _records(raw, shard, rules, known, summary)
    schema = _schema(rules)
    own = pa.table({}) if rules.captioned else scalar_columns(raw / shard.path)
    for start in count(0, ROWS_PER_GROUP):
        group = list(islice(records, ROWS_PER_GROUP))
        if start and not group:
            break
        table = pa.Table.from_pylist(group, schema)
        for name in own.column_names:
            table = table.append_column(SOURCE_PREFIX + name, own[name].slice(start, len(group)))
        yield table
    if shard.stats:
        _settle_with_stats(raw / shard.stats, summary)


def _records(
    raw: Path, shard: Shard, rules: Rules, known: dict[str, ImageLook], summary: Summary
) -> Iterator[dict[str, Any]]:
    keys: set[str] = set()
    hashes = _Hashes()
    for position, row in enumerate(read_rows(raw, shard, rules.captioned)):
        if row.key in keys:
            row = replace(row, key=f"{row.key}#{position}", verdict=Verdict(REJECTED, "repeated key"))
        keys.add(row.key)
        judged = judge(row, rules, known.get)
        summary.rows += 1
        summary.counts[count_name(judged.verdict.outcome, judged.verdict.reason)] += 1
        hashes.add(row.key, judged.verdict.outcome, judged.content_hash, judged.caption)
        yield _record(f"{shard.id}:{row.key}", position, row, judged)
    summary.images_hash, summary.kept_hash = hashes.digests()


def _record(sample_id: str, position: int, row: Row, judged: Judged) -> dict[str, Any]:
    return {
        "id": sample_id,
        "row": position,
        "outcome": judged.verdict.outcome,
        "reason": judged.verdict.reason or None,
        "detail": judged.verdict.detail or None,
        "width": judged.look.width,
        "height": judged.look.height,
        "bytes": None if row.image is None else len(row.image),
        "content_hash": judged.content_hash,
        "perceptual_hash": judged.look.perceptual_hash,
        "caption": judged.caption,
        "offset": row.offset,
        "length": row.length,
    }


def _settle_with_stats(path: Path, summary: Summary) -> None:
    """Accounts for the rows that img2dataset counted and the shard lacks. A tar alone holds no failed download."""
    try:
        stats = msgspec.json.decode(read_text(path, max_mib=16), type=_Stats)
    except (msgspec.DecodeError, RecursionError) as error:
        raise BadInput(f"{path} is not a finished img2dataset stats file: {error}") from None
    if not 0 <= stats.successes <= stats.count < 2**31:
        raise BadInput(f"{path} counts {stats.successes} successes in {stats.count} rows, which cannot be")
    failed = count_name(FILTERED, FAILED_DOWNLOAD)
    downloaded = summary.rows - summary.counts[failed]
    unlisted_failures = stats.count - stats.successes - summary.counts[failed]
    # Adding counters keeps only what is positive.
    summary.counts += Counter({failed: max(0, unlisted_failures), MISSING: stats.successes - downloaded})
