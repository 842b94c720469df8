"""Reads binary point clouds in the Point Cloud Library's `.pcd` format."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput

MAX_POINTS = 5_000_000
MAX_FIELDS = 16
MAX_HEADER_BYTES = 16_384

_TYPES = {
    (kind, str(size)): f"<{kind.lower()}{size}"
    for kind, sizes in {"F": (2, 4, 8), "I": (1, 2, 4, 8), "U": (1, 2, 4, 8)}.items()
    for size in sizes
}


def read_pcd(path: str | Path, fields: Sequence[str]) -> NDArray[np.float32]:
    """One row per field asked for, one column per point. Bytes after the last point are ignored."""
    with open(path, "rb") as file:
        try:
            header = _read_header(file)
            record, count = _record_type(header, fields), _point_count(header)
        except ValueError as error:
            raise BadInput(f"{path} {error}") from None
        wanted = count * record.itemsize
        data = file.read(min(wanted, os.fstat(file.fileno()).st_size))
    if len(data) < wanted:
        raise BadInput(f"{path} is cut short: {len(data):,} bytes of points; wanted {wanted:,} for {count:,} points")
    points = np.frombuffer(data, record)
    cloud = np.empty((len(fields), count), np.float32)
    with np.errstate(all="ignore"):  # A double beyond float32 becomes infinite.
        for row, field in zip(cloud, fields, strict=True):
            row[:] = points[field]
    return cloud


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for line in iter(lambda: file.readline(MAX_HEADER_BYTES - file.tell()), b""):
        key, *values = line.decode("latin-1").split() or ["#"]
        header[key.upper()] = values
        if "DATA" in header:
            if values != ["binary"]:
                raise ValueError(f"has DATA {' '.join(values)[:40]!r}; wanted 'binary'")
            return header
    raise ValueError(f"has no DATA line in its first {MAX_HEADER_BYTES:,} bytes; wanted a PCD point cloud")


def _record_type(header: dict[str, list[str]], wanted: Sequence[str]) -> np.dtype[Any]:
    names, kinds, sizes = (header.get(key, []) for key in ("FIELDS", "TYPE", "SIZE"))
    if not len(set(names)) == len(names) == len(kinds) == len(sizes) <= MAX_FIELDS:
        found = f"{len(names)} FIELDS, {len(kinds)} TYPEs and {len(sizes)} SIZEs"
        raise ValueError(f"has {found}; wanted one of each for at most {MAX_FIELDS} distinct fields")
    missing = [name for name in wanted if name not in names]
    if missing:
        raise ValueError(f"lacks the field {missing[0]!r}; wanted {', '.join(wanted)}")
    counts = set(header.get("COUNT", ())) - {"1"}
    if counts:
        raise ValueError(f"has a field with COUNT {min(counts)[:20]!r}; wanted 1")
    for kind, size in zip(kinds, sizes, strict=True):
        if (kind, size) not in _TYPES:
            raise ValueError(f"has a field of TYPE {kind[:20]!r} and SIZE {size[:20]!r}; wanted a float or an integer")
    return np.dtype([(name, _TYPES[kind, size]) for name, kind, size in zip(names, kinds, sizes, strict=True)])


def _point_count(header: dict[str, list[str]]) -> int:
    count = " ".join(header.get("POINTS", ()))[:20]
    if not count.isdecimal() or int(count) > MAX_POINTS:
        raise ValueError(f"has POINTS {count!r}; wanted a number up to {MAX_POINTS:,}")
    return int(count)
