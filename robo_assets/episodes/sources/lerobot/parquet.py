"""Opens a Parquet file so that damage is `BadInput` and a failing disk is not."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow.parquet as pq

from robo_assets.engine.errors import BadInput
from robo_assets.engine.remote.fetching import RawFile
from robo_assets.formats.arrow_errors import arrow_damage

Stamp = tuple[int, int, int]


def stamp_of(path: Path) -> Stamp:
    """For the key of what a worker remembers of a file."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


@contextmanager
def open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    with RawFile(path) as file, arrow_damage(path):
        table = pq.ParquetFile(file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True)
        names = table.schema_arrow.names
        if len(set(names)) < len(names):
            raise BadInput(f"{path} has two columns named {max(names, key=names.count)!r}; wanted one")
        yield table
