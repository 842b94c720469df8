"""A shard's rows in order, and what becomes of each."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from robo_assets.datasets.shards.parquet import parquet_rows
from robo_assets.datasets.shards.shard import (
    FILTERED,
    KEPT,
    MAX_CAPTION_BYTES,
    MAX_IMAGE_BYTES,
    REJECTED,
    Row,
    Rules,
    Shard,
    Verdict,
    too_many_bytes,
)
from robo_assets.datasets.shards.tar import folder_rows, tar_rows
from robo_assets.datasets.shards.tsv import tsv_rows
from robo_assets.engine.hashing import hash_bytes
from robo_assets.media.images.decoding import TooManyPixels, Undecodable, read_header
from robo_assets.media.images.perceptual_hash import perceptual_hash


@dataclass(frozen=True, slots=True)
class ImageLook:
    """What decoding an image showed. Without a perceptual hash, `verdict` says why."""

    width: int | None = None
    height: int | None = None
    perceptual_hash: str | None = None
    verdict: Verdict | None = None


@dataclass(frozen=True, slots=True)
class Judged:
    verdict: Verdict
    look: ImageLook = ImageLook()
    content_hash: str | None = None
    caption: str | None = None


def read_rows(raw: Path, shard: Shard, downloads: bool) -> Iterator[Row]:
    if shard.format == "tar":
        return tar_rows(raw / shard.path, raw / shard.table if shard.table else None)
    if shard.format == "files":
        return folder_rows(raw / shard.path, shard.members, raw / shard.table if shard.table else None)
    if shard.format == "tsv":
        return tsv_rows(raw / shard.path, raw / shard.table)
    return parquet_rows(raw / shard.path, downloads)


def look_at(image: bytes, max_pixels: int) -> ImageLook:
    try:
        header = read_header(image)
        if header.width * header.height > max_pixels:
            raise TooManyPixels(f"{header.width} x {header.height}; wanted at most {max_pixels:,} pixels")
        return ImageLook(header.width, header.height, perceptual_hash(image, header))
    except TooManyPixels as error:
        return ImageLook(verdict=Verdict(REJECTED, "too many pixels", str(error)))
    except Undecodable as error:
        return ImageLook(verdict=Verdict(REJECTED, "undecodable", str(error)))


def judge(row: Row, rules: Rules, look_up: Callable[[str], ImageLook | None]) -> Judged:
    """The first reason that applies. An image is decoded unless `look_up` knows its content hash."""
    caption, caption_verdict = _caption(row.caption) if rules.captioned else (None, None)
    if row.verdict or row.image is None:
        return Judged(row.verdict or Verdict(REJECTED, "no image"), caption=caption)
    if len(row.image) > MAX_IMAGE_BYTES:
        return Judged(too_many_bytes("the image", MAX_IMAGE_BYTES), caption=caption)
    content_hash = hash_bytes(row.image)
    look = look_up(content_hash) or look_at(row.image, rules.max_pixels)
    too_small = Verdict(FILTERED, "too small") if min(look.width or 0, look.height or 0) < rules.min_side else None
    return Judged(look.verdict or too_small or caption_verdict or Verdict(KEPT), look, content_hash, caption)


def _caption(stored: bytes | None) -> tuple[str | None, Verdict | None]:
    if stored and len(stored) > MAX_CAPTION_BYTES:
        return None, too_many_bytes("the caption", MAX_CAPTION_BYTES)
    try:
        caption = (stored or b"").decode("utf-8-sig")
    except UnicodeDecodeError:
        return None, Verdict(REJECTED, "caption is not UTF-8")
    return (caption, None) if caption.strip() else (None, Verdict(FILTERED, "no caption"))
