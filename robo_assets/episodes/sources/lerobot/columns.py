"""Arrow columns as checked NumPy arrays, however their writer typed them.

Arrow's `flatten` and `to_numpy` would load its compute kernels and pandas into every worker, so they are not used.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from robo_assets.engine.errors import BadInput


def integers(table: pa.Table | pa.RecordBatch, name: str, path: Path) -> np.ndarray:
    return numbers(table, name, path, width=1)[:, 0].astype(np.int64)


def numbers(table: pa.Table | pa.RecordBatch, name: str, path: Path, width: int | None = None) -> np.ndarray:
    """`stored_numbers` as finite float64."""
    array = stored_numbers(table, name, path, width).astype(np.float64)
    if not np.isfinite(array).all():
        row, column = np.argwhere(~np.isfinite(array))[0]
        value = "NaN" if np.isnan(array[row, column]) else array[row, column]
        raise BadInput(f"{path}: {name} is {value} in row {row} of the episode; wanted finite numbers")
    return array


def stored_numbers(table: pa.Table | pa.RecordBatch, name: str, path: Path, width: int | None = None) -> np.ndarray:
    """A column of scalars, or of lists of any kind and depth, as [rows, width] in its own type."""
    values = table.column(name)
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    values = getattr(values, "storage", values)  # Where `datasets` has registered its Array2D.
    rows, bounds = len(values), np.arange(len(values) + 1)
    while hasattr(values.type, "value_field") and not values.null_count:
        offsets = _list_offsets(values)
        bounds, values = offsets[bounds] - offsets[0], values.values[int(offsets[0]) : int(offsets[-1])]
    if values.null_count:
        raise BadInput(f"{path}: {name} has {values.null_count} missing values; wanted numbers in every row")
    if not (pa.types.is_floating(values.type) or pa.types.is_integer(values.type) or pa.types.is_boolean(values.type)):
        raise BadInput(f"{path}: {name} holds {values.type}; wanted numbers")
    sizes = np.diff(bounds)
    width = width or max(1, int(sizes[0]))
    odd = np.flatnonzero(sizes != width)
    if odd.size:
        raise BadInput(f"{path}: {name} has {sizes[odd[0]]} values in row {odd[0]} of the episode; wanted {width}")
    return _as_numpy(values).reshape(rows, width)


def numbers_with_gaps(table: pa.Table, name: str, path: Path) -> np.ndarray:
    """`stored_numbers`, with NaN for what is missing: a row, or a value in one."""
    try:
        return stored_numbers(table, name, path)
    except BadInput as error:
        try:
            rows = [np.array([] if row is None else row, np.float64).ravel() for row in table.column(name).to_pylist()]
            width = max(1, *map(len, rows))
            return np.stack([row if len(row) else np.full(width, np.nan) for row in rows])
        except (ValueError, TypeError):
            raise error from None


def is_text(kind: pa.DataType) -> bool:
    while hasattr(kind, "value_type"):
        kind = kind.value_type
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_null(kind))


def texts(table: pa.Table, name: str) -> np.ndarray:
    """A row of several texts is a JSON list."""
    values = map(_plain, table.column(name).to_pylist())
    return np.array([value if isinstance(value, str) else json.dumps(value) for value in values], object)


def _list_offsets(lists: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(lists.type):
        return np.arange(lists.offset, lists.offset + len(lists) + 1) * int(lists.type.list_size)
    return _as_numpy(lists.offsets)


def _as_numpy(values: pa.Array) -> np.ndarray:
    return np.array(values.to_pylist()) if pa.types.is_boolean(values.type) else np.from_dlpack(values)


def first_value(table: pa.Table, name: str) -> Any:
    """For a column that is the same in every row. A null is ""."""
    return _plain(table.column(name)[0].as_py())


def _plain(value: Any) -> Any:
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return "" if value is None else value
