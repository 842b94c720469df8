"""Whether a cache file is one that a trainer can use."""

from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.datasets.navsim.builders.base import Schema
from robo_assets.engine.errors import BadInput, first_few
from robo_assets.formats.tensor_reader import read_tensors


def check_file(path: Path, schema: Schema | None) -> dict[str, Any]:
    """Its contents. `BadInput` unless it loads and, given a schema, holds just those tensors, all finite."""
    values = read_tensors(path)
    if schema is None:
        return values
    if values.keys() != schema.keys():
        raise BadInput(f"{path} holds {first_few(list(map(str, values)), 10) or 'nothing'}; wanted {', '.join(schema)}")
    for key, (dtype, shape) in schema.items():
        array = values[key]
        found = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else f"a {type(array).__name__}"
        if found != f"{dtype} {shape}":
            raise BadInput(f"{path} has {key} as {found}; wanted {dtype} {shape}")
        if not np.isfinite(array).all():
            raise BadInput(f"{path} has NaN or infinity in {key}; wanted finite numbers")
    return values
