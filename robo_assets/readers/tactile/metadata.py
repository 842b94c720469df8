"""The shards' own columns, for `return_meta`."""

import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from robo_assets.datasets.shards.columns import SOURCE_PREFIX
from robo_assets.datasets.shards.index_file import read_index, source_columns
from robo_assets.readers.shards.samples import Samples

Meta = dict[str, torch.Tensor | str]


class Metadata:
    """Numbers are float32, with NaN for no value. Text is `str`, and empty for no value."""

    def __init__(self, samples: Samples, names: Sequence[str]) -> None:
        columns = [SOURCE_PREFIX + name for name in dict.fromkeys(names)]
        found, tables = [], []
        for number, shard in enumerate(samples.shards):
            with samples.index(shard) as index:
                found += source_columns(index)
                if names:
                    tables.append(read_index(index, columns).take(samples.records_of(number)[:, 0]))
        available = list(dict.fromkeys(found))
        lacking = [name for name in names if name not in available]
        if lacking:
            raise ValueError(f"meta_columns: no shard has {lacking}; they have {available}")
        # One shared tensor per column, and codes in place of text, so that workers copy nothing.
        self._columns: dict[str, tuple[torch.Tensor, list[str] | None]] = {}
        empty = []
        for name in names:
            column = _joined(tables, SOURCE_PREFIX + name, np.diff(samples.offsets).tolist())
            if pc.all(column.is_null(nan_is_null=True)).as_py():
                empty.append(name)
            if pa.types.is_string(column.type):
                coded = column.fill_null("").dictionary_encode()
                values, texts = coded.indices, coded.dictionary.to_pylist()
            else:
                values, texts = column, None
            self._columns[name] = torch.tensor(values.to_numpy(zero_copy_only=False)).share_memory_(), texts
        if empty:
            others = [name for name in available if name not in empty]
            warnings.warn(f"meta_columns: {empty} have no value in any sample. Others are {others}.", stacklevel=3)

    def __getitem__(self, index: int) -> Meta:
        columns = self._columns.items()
        return {name: texts[values[index]] if texts else values[index].clone() for name, (values, texts) in columns}


def _joined(tables: Sequence[pa.Table], name: str, lengths: Sequence[int]) -> pa.Array:
    """Releases differ in their columns, so a shard may lack one."""
    is_text = any(name in table.column_names and pa.types.is_string(table[name].type) for table in tables)
    kind = pa.string() if is_text else pa.float32()
    pieces = [
        table[name].combine_chunks().cast(kind, safe=False) if name in table.column_names else pa.nulls(length, kind)
        for table, length in zip(tables, lengths, strict=True)
    ]
    return pa.concat_arrays(pieces)
