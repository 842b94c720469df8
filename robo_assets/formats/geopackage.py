"""Reads tables of a GeoPackage, which is an SQLite file.

It is opened as immutable, so nothing is locked or written beside it. GDAL is avoided because it picks a driver by
content, and some of its formats name other files to read.
"""

import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pyproj
import shapely
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput

_DAMAGE = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_TOOBIG)
_ENVELOPE_BYTES = (0, 32, 48, 48, 64)


def read_rows(path: Path, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
    """Columns of a table, in the order of its primary key. `BadInput` if the file is damaged or lacks them."""
    path.open("rb").close()  # SQLite's own error does not tell a missing file from one that may not be read.
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
            # A view is a program, and may never end.
            if not database.execute("SELECT 1 FROM sqlite_master WHERE type='table' AND name=?", (table,)).fetchone():
                raise BadInput(f"{path} has no table {table!r}")
            selected = ", ".join(map(_quoted, columns))
            return database.execute(f"SELECT {selected} FROM {_quoted(table)} ORDER BY rowid").fetchall()
    except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
        # An error without a code comes from Python's side: text that is not UTF-8.
        if getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF not in _DAMAGE:
            raise OSError(f"cannot read {path}: {error}") from error
        raise BadInput(f"{path}, table {table!r}: {error}; wanted a whole GeoPackage") from None


def read_layer(path: Path, table: str, key: str, epsg: int) -> tuple[list[Any], NDArray[np.object_]]:
    """A layer's column `key` and its geometries: 2D shapely objects, projected to `epsg`."""
    layers = read_rows(path, "gpkg_geometry_columns", ("table_name", "column_name", "srs_id"))
    systems = dict(read_rows(path, "gpkg_spatial_ref_sys", ("srs_id", "organization_coordsys_id")))
    column, system = next((layer[1:] for layer in layers if layer[0] == table), (None, None))
    if not isinstance(column, str):
        raise BadInput(f"{path} has no layer {table!r}")
    rows = [row for row in read_rows(path, table, (key, column)) if row[1] is not None]
    try:
        project = pyproj.Transformer.from_crs(int(systems[system]), epsg, always_xy=True).transform
    except (pyproj.exceptions.ProjError, KeyError, TypeError, ValueError):
        raise BadInput(f"{path}, layer {table!r}: cannot project from system {system!r} to EPSG:{epsg}") from None
    try:
        with np.errstate(invalid="ignore"):
            stored = shapely.from_wkb(np.array([_well_known_binary(blob) for _, blob in rows], object))
            geometries = shapely.transform(stored, project, interleaved=False)
    except (shapely.errors.ShapelyError, NotImplementedError, LookupError, TypeError, ValueError) as error:
        raise BadInput(f"{path}, layer {table!r} has a damaged geometry: {error}") from None
    if not np.isfinite(shapely.get_coordinates(geometries)).all():
        raise BadInput(f"{path}, layer {table!r} has points that lie nowhere in EPSG:{epsg}")
    return [row[0] for row in rows], geometries


def _well_known_binary(blob: bytes) -> bytes:
    if blob[:2] != b"GP":
        raise ValueError("it does not start with 'GP'")
    return blob[8 + _ENVELOPE_BYTES[blob[3] >> 1 & 7] :]


def _quoted(name: str) -> str:
    # Not double quotes: SQLite takes an unknown column in those for a string.
    return "`" + name.replace("`", "``") + "`"
