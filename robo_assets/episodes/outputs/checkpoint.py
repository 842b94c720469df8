"""Where the splits stood before their last partition, so that episodes which are added at the end cost only that one.

It lies in the cache, and counts only while the settings, the marks, the earlier partitions' ledgers and their files in
`out` are as they were. Going on from it gives the same bytes as starting anew.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from robo_assets.engine.files import replacing
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.splitter import KeyedFile
from robo_assets.episodes.copies import Candidate
from robo_assets.episodes.outputs.observations import Observations

if TYPE_CHECKING:
    import pyarrow as pa

_HASH_LENGTH = 32


class Checkpoint(msgspec.Struct, gc=False):
    key: str
    """Stands for the release, the settings and the marks."""
    partitions: list[tuple[str, str]]
    """Those that it covers, in order, each with its version."""
    candidates: list[Candidate]
    copies: str
    """A hash of which episodes are copies, in all partitions: a later copy may change an earlier episode's split."""
    observations: Observations
    manifest: bytes
    files: list[KeyedFile]
    summaries: list[str]
    writers: msgspec.Raw

    def manifest_tables(self) -> Iterator["pa.Table"]:
        import pyarrow as pa

        return (pa.Table.from_batches([batch]) for batch in pa.ipc.open_stream(self.manifest))

    def write(self, path: Path) -> None:
        data = msgspec.msgpack.encode(self)
        with replacing(path) as temporary:
            temporary.write_bytes(hash_bytes(data).encode() + data)


def read_checkpoint(path: Path, key: str, partitions: Sequence[tuple[str, str]]) -> Checkpoint | None:
    """None unless it is whole, and of the first of these partitions."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        stored = path.read_bytes()
        digest, data = stored[:_HASH_LENGTH], stored[_HASH_LENGTH:]
        found = msgspec.msgpack.decode(data, type=Checkpoint) if hash_bytes(data).encode() == digest else None
        if found and found.key == key and found.partitions == list(partitions[: len(found.partitions)]):
            return found
    return None


def as_bytes(tables: Sequence["pa.Table"]) -> bytes:
    """For `Checkpoint.manifest`. The tables stay apart, since row groups end where they do."""
    import pyarrow as pa

    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tables[0].schema) as stream:
        for table in tables:
            stream.write_table(table)
    return bytes(sink.getvalue())
