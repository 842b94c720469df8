"""Hands a scene's frames to a worker without making it unpickle the whole log.

A log takes as long to unpickle as a dozen tokens take to build, and its tokens are spread over every worker. So the
listing keeps the frames in a file of the listing cache, as two records a frame: the frame, then its annotations.
Each record has a digest, which decides what is stale and proves that a worker got the very frames that were listed.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import pairwise
from pathlib import Path

import msgspec
import xxhash
from msgspec import Struct
from msgspec.structs import replace

from robo_assets.datasets.navsim.logs import LogAnnotations, LogFrame, read_log
from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.files import replacing
from robo_assets.engine.state.layout import Layout, file_name

_DIGEST_BYTES = 8
_FRAME = msgspec.msgpack.Decoder(LogFrame)
_ANNOTATIONS = msgspec.msgpack.Decoder(LogAnnotations | None)


class FrameSpan(Struct, frozen=True, array_like=True, gc=False):
    """Consecutive frames of one log: how long their records are, and what they hold."""

    start: int
    offsets: list[int]
    """Where each record begins, and where the last one ends."""
    frame_digests: bytes
    annotation_digests: bytes

    @classmethod
    def of(cls, records: Sequence[bytes], start: int = 0, offset: int = 0) -> "FrameSpan":
        offsets = [offset]
        for record in records:
            offsets.append(offsets[-1] + len(record))
        digests = [xxhash.xxh3_64_digest(record) for record in records]
        return cls(start, offsets, b"".join(digests[::2]), b"".join(digests[1::2]))

    def part(self, start: int, stop: int) -> "FrameSpan":
        digests = slice(start * _DIGEST_BYTES, stop * _DIGEST_BYTES)
        offsets = self.offsets[2 * start : 2 * stop + 1]
        return FrameSpan(self.start + start, offsets, self.frame_digests[digests], self.annotation_digests[digests])

    def digest(self, frames: range, annotated: range) -> str:
        """Of some of its frames, and of some of their annotations."""
        return xxhash.xxh3_64_hexdigest(
            self.frame_digests[frames.start * _DIGEST_BYTES : frames.stop * _DIGEST_BYTES]
            + self.annotation_digests[annotated.start * _DIGEST_BYTES : annotated.stop * _DIGEST_BYTES]
        )


class FrameStore:
    def __init__(self, logs: Path, layout: Layout) -> None:
        self._logs = logs
        self._folder = layout.cache / "frames"

    def log_file(self, log: str) -> Path:
        return self._logs / f"{log}.pkl"

    def save(self, log: str, records: Sequence[bytes]) -> None:
        # Another run may sweep the temporary file away; workers then read the log itself.
        with suppress(FileNotFoundError), replacing(self._folder / file_name(log)) as temporary:
            temporary.write_bytes(b"".join(records))

    def load(self, log: str, span: FrameSpan, annotated: Collection[int]) -> list[LogFrame]:
        """The frames as they were listed: from the cache, else from the log. `RunFailed` if neither has them.

        Only those at the indices in `annotated` come with their annotations.
        """
        records = self._saved(log, span)
        if not _match(records, span):
            records = self._unpickled(log)[2 * span.start :][: len(span.offsets) - 1]
        if not _match(records, span):
            raise RunFailed(f"{self.log_file(log)} changed while it was being built; run the build again")
        frames = [_FRAME.decode(record) for record in records[::2]]
        for index in annotated:
            frames[index] = replace(frames[index], annotations=_ANNOTATIONS.decode(records[2 * index + 1]))
        return frames

    def _saved(self, log: str, span: FrameSpan) -> list[bytes]:
        with suppress(FileNotFoundError), open(self._folder / file_name(log), "rb") as file:
            file.seek(span.offsets[0])
            return [file.read(end - begin) for begin, end in pairwise(span.offsets)]
        return []

    def _unpickled(self, log: str) -> list[bytes]:
        with suppress(FileNotFoundError, BadInput):
            status = self.log_file(log).stat()
            return _recent_log(self.log_file(log), status.st_size, status.st_mtime_ns)
        return []


def to_records(frames: Sequence[LogFrame]) -> list[bytes]:
    encode = msgspec.msgpack.encode
    return [encode(part) for frame in frames for part in (replace(frame, annotations=None), frame.annotations)]


def _match(records: Sequence[bytes], span: FrameSpan) -> bool:
    return FrameSpan.of(records, span.start, span.offsets[0]) == span


@lru_cache(maxsize=3)
def _recent_log(path: Path, size: int, mtime_ns: int) -> list[bytes]:
    return to_records(read_log(path))
