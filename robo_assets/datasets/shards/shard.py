"""A file of many images, one row of it, and what is asked of both, whatever the container."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from robo_assets.engine.files import size_of

Format = Literal["parquet", "tar", "tsv", "files"]
Pack = Literal["none", "encoded", "pixels"]

IMAGE_SUFFIXES = ("jpg", "jpeg", "png", "webp")
MAX_IMAGE_BYTES = 64 << 20
MAX_CAPTION_BYTES = 1 << 20

KEPT, FILTERED, REJECTED = "kept", "filtered", "rejected"
FAILED_DOWNLOAD = "failed download"


@dataclass(frozen=True, slots=True)
class Shard:
    """Paths are relative to `raw`, or absolute if they lie elsewhere."""

    id: str
    path: str
    format: Format = "parquet"
    table: str = ""
    """The Parquet file that goes with it: a tar's or a folder's list of every row, or a TSV's captions."""
    stats: str = ""
    """img2dataset's own counts."""
    problem: str = ""
    """Why it cannot be read, where the listing already shows that."""
    members: tuple[str, ...] = ()
    """In the format `files`, `path` is a folder, and these are the names in it that are read."""

    @property
    def image_files(self) -> list[str]:
        if self.format != "files":
            return [self.path]
        return [f"{self.path}/{name}" for name in self.members if name.endswith(IMAGE_SUFFIXES)]

    @property
    def files(self) -> list[str]:
        own = [f"{self.path}/{name}" for name in self.members] if self.format == "files" else [self.path]
        return [file for file in (*own, self.table, self.stats) if file]

    def estimate_bytes(self, raw: Path) -> int:
        """Of its images."""
        files = self.image_files
        sample = files[:20]
        return sum(size_of(raw / file) or 0 for file in sample) * len(files) // max(1, len(sample))


@dataclass(frozen=True, slots=True)
class Verdict:
    outcome: str
    reason: str = ""
    """A few words that many rows share."""
    detail: str = ""


@dataclass(frozen=True, slots=True)
class Row:
    key: str
    image: bytes | None = None
    caption: bytes | None = None
    offset: int | None = None
    length: int | None = None
    """With `offset`, where the image stands in a tar or TSV file."""
    verdict: Verdict | None = None
    """Set when the container already shows that the row is of no use."""


@dataclass(frozen=True, slots=True)
class Rules:
    """What decides a row's outcome and what the index holds."""

    max_pixels: int
    min_side: int = 0
    captioned: bool = False
    """Rows are downloads, with a key, a status and a caption. Otherwise they are frames, with columns to keep."""


@dataclass(frozen=True, slots=True)
class Packing:
    size: int | None = None
    """Pixels are resized to this. None keeps the encoded bytes."""
    square: bool = False
    """Both sides become `size`. Otherwise the short one does."""


def count_name(outcome: str, reason: str | None = None) -> str:
    """What a receipt counts such rows under."""
    return f"rows {outcome}: {reason}" if reason else f"rows {outcome}"


def too_many_bytes(what: str, limit: int) -> Verdict:
    return Verdict(REJECTED, "too many bytes", f"{what} is over {limit:,} bytes")
