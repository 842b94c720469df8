"""What the three kinds of bag file share: messages in the file's order, each with a place to read it from again.

The usual libraries give no such places, and refuse a file whose recorder died, so the records are walked here.
"""

import bz2
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

import lz4.frame
import zstandard

PLAIN = -1
"""The block of a message that lies in the file as it is."""
MAX_RECORD_BYTES = 1 << 30
Bytes = bytes | memoryview


class Damaged(Exception):
    """The message is a clause that follows the file's name."""


class Channel(NamedTuple):
    topic: str
    type: str
    encoding: str
    """`ros1`, `cdr`, `protobuf` or `json`."""
    definition: bytes = b""
    is_idl: bool = False


class Message(NamedTuple):
    channel: Channel
    log_time: int
    data: Bytes
    block: int
    """What must be unpacked to get it, or `PLAIN`."""
    start: int
    """In that block, or in the file."""


class Container(ABC):
    def __init__(self, path: Path, stack: ExitStack) -> None:
        """`stack` closes what it opens."""
        self.path, self._stack = path, stack

    @abstractmethod
    def is_finished(self) -> bool: ...

    @abstractmethod
    def topics(self) -> set[str] | None:
        """Those with messages, if an index tells."""

    @abstractmethod
    def messages(self) -> Iterator[Message]:
        """Of an unfinished file, all that are whole."""

    @abstractmethod
    def block(self, place: int) -> Bytes: ...

    def read(self, start: int, size: int) -> bytes:
        """Fewer bytes where the file ends."""
        size = max(0, min(size, self._size - start))
        if size > MAX_RECORD_BYTES:
            raise Damaged(f"has a record of {size:,} bytes; wanted at most {MAX_RECORD_BYTES:,}")
        return os.pread(self._file.fileno(), size, start) if size else b""

    @cached_property
    def _file(self) -> BinaryIO:
        return self._stack.enter_context(self._unpacked.open("rb"))

    @cached_property
    def _size(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    @cached_property
    def _scratch(self) -> Path:
        return Path(self._stack.enter_context(TemporaryDirectory(prefix="robo_assets-")))

    @cached_property
    def _unpacked(self) -> Path:
        if self.path.suffix != ".zstd":
            return self.path
        unpacked = self._scratch / self.path.stem
        with zstandard.open(self.path) as packed, unpacked.open("wb") as file:
            copyfileobj(packed, file)
        return unpacked


def unpack(data: Bytes, compression: str) -> bytes:
    """Of data that is cut short, as much as can be had."""
    try:
        if compression == "zstd":
            reader, pieces = zstandard.ZstdDecompressor().stream_reader(data, read_across_frames=True), []
            for piece in iter(lambda: reader.read(1 << 20), b""):
                pieces.append(piece)
                if len(pieces) > MAX_RECORD_BYTES >> 20:
                    raise Damaged(f"has a chunk that unpacks to more than {MAX_RECORD_BYTES:,} bytes")
            return b"".join(pieces)
        if compression == "lz4":
            return bytes(lz4.frame.LZ4FrameDecompressor().decompress(bytes(data), MAX_RECORD_BYTES))
        if compression == "bz2":
            return bz2.BZ2Decompressor().decompress(data, MAX_RECORD_BYTES)
    except (zstandard.ZstdError, RuntimeError, OSError) as error:
        raise Damaged(f"has damaged {compression} data ({error})") from None
    raise Damaged(f"is compressed with {compression!r:.40}; wanted zstd, lz4 or bz2")
