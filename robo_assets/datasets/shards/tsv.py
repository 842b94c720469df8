"""Rows of base64 TSV shards: a row number, a tab and an image. The number is a position in a table of captions."""

import binascii
import codecs
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robo_assets.datasets.shards.parquet import CAPTION_COLUMNS, as_bytes, open_parquet
from robo_assets.datasets.shards.shard import MAX_IMAGE_BYTES, REJECTED, Row, Verdict, too_many_bytes
from robo_assets.engine.errors import BadInput, first_few
from robo_assets.formats.arrow_errors import arrow_damage

MAX_LINE_BYTES = MAX_IMAGE_BYTES * 4 // 3 + 64
_START = re.compile(rb' *"?(\d{1,18})"? *\t *"?')
_SHAPE = "a row number, a tab and a base64 image"


def tsv_rows(path: Path, table: Path) -> Iterator[Row]:
    """A row per line that is not blank."""
    starts = (_START.match(line) for _, _, line in _lines(path))
    numbers = {int(start[1]) for start in starts if start}
    if not numbers:
        raise BadInput(f"{path}: no line is {_SHAPE}, in UTF-8")
    captions = _captions(table, numbers)
    for line_number, offset, line in _lines(path):
        where = f"line {line_number}"
        start = _START.match(line)
        if not start:
            yield Row(where, verdict=Verdict(REJECTED, "malformed line", f"{where} is not {_SHAPE}"))
            continue
        number, text = int(start[1]), line[start.end() :].rstrip(b'\r\n\t "')
        if len(line) > MAX_LINE_BYTES:
            yield Row(str(number), verdict=too_many_bytes(where, MAX_LINE_BYTES))
        elif number not in captions:
            yield Row(str(number), verdict=Verdict(REJECTED, "no such caption", f"{where}: {table.name} is shorter"))
        else:
            try:
                yield Row(str(number), from_base64(text), captions[number], offset + start.end(), len(text))
            except binascii.Error as error:
                yield Row(str(number), verdict=Verdict(REJECTED, "malformed line", f"{where}: {error}"))


def from_base64(text: bytes) -> bytes:
    return binascii.a2b_base64(text, strict_mode=True)


def _lines(path: Path) -> Iterator[tuple[int, int, bytes]]:
    """Number, offset and bytes. Of a line that is too long, only enough to tell."""
    with open(path, "rb") as file:
        if file.read(len(codecs.BOM_UTF8)) != codecs.BOM_UTF8:
            file.seek(0)
        number, offset = 1, file.tell()
        for line in iter(lambda: file.readline(MAX_LINE_BYTES + 1), b""):
            # A bare CR cannot be in base64. Left alone, it would make the whole file one rejected row.
            if b"\r" in line.rstrip(b"\r\n"):
                raise BadInput(f"{path}, line {number}: a carriage return inside the line; wanted LF or CRLF endings")
            if not line.isspace():
                yield number, offset, line
            while line and not line.endswith(b"\n"):
                line = file.readline(1 << 20)
            number, offset = number + 1, file.tell()


def _captions(table: Path, numbers: set[int]) -> dict[int, bytes | None]:
    """Only the wanted rows: the table serves many TSV files and has millions."""
    wanted = np.array(sorted(numbers))
    captions: dict[int, bytes | None] = {}
    with arrow_damage(table), open_parquet(table) as file:
        names = file.schema_arrow.names
        name = next((name for name in CAPTION_COLUMNS if name in names), None)
        if not name:
            raise BadInput(f"{table} has the columns {first_few(names, 10)}; wanted one of {list(CAPTION_COLUMNS)}")
        start = 0
        for batch in file.iter_batches(columns=[name], use_threads=False):
            here = wanted[(wanted >= start) & (wanted < start + batch.num_rows)]
            captions.update(zip(here.tolist(), as_bytes(batch[0].take(here - start)), strict=True))
            start += batch.num_rows
            if start > wanted[-1]:
                break
    return captions
