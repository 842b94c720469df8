"""Reads a cache file, ours or NAVSIM's, without running anything that it names and without torch."""

import io
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from gzip import BadGzipFile
from pathlib import Path
from typing import Any

import numpy as np
from isal import igzip, isal_zlib
from numpy.typing import NDArray

from robo_assets.engine.errors import BadInput
from robo_assets.formats.tensor_writer import STORAGES
from robo_assets.formats.unpickle import DAMAGE, PickleLeaf, unpickle
from robo_assets.formats.unpickle_numpy import PICKLE_NAMES, Refused, call

MAX_BYTES = 1 << 30

_TENSOR, _STORAGE, _HOOKS = object(), object(), object()
_NAMES = {
    ("torch._utils", "_rebuild_tensor_v2"): _TENSOR,
    ("torch.storage", "_load_from_bytes"): _STORAGE,
    ("collections", "OrderedDict"): _HOOKS,
    **PICKLE_NAMES,
}
_DTYPES = {name.encode(): dtype for dtype, name in STORAGES.items()}
# A storage is five small pickles, of which one names its type and the last lists its key, then a length and the values.
_STORAGE_HEADER = re.compile(rb".{100,200}?ctorch\n(\w+)\n.{1,100}?Q\.\x80\x02\]q\x00X.{4}\w+q\x01a\.(.{8})", re.DOTALL)
_DAMAGE: tuple[Any, ...] = (BadGzipFile, isal_zlib.error, EOFError, *DAMAGE)

Wrap = Callable[[NDArray[Any]], Any]


@dataclass(frozen=True)
class _Storage:
    values: NDArray[Any]


def read_tensors(path: str | Path, wrap: Wrap = np.asarray) -> dict[str, Any]:
    """Each tensor is `wrap` of a writable array. `BadInput` if the file is damaged or holds other classes."""
    packed = Path(path).read_bytes()
    try:
        values = _unwrapped(unpickle(_gunzip(packed), _NAMES, _Torch(wrap).call))
    except Refused as error:
        raise BadInput(f"{path} {error}") from None
    except _DAMAGE:
        size = f"{len(packed):,} bytes"
        raise BadInput(f"{path} is empty, cut short or damaged ({size}); wanted a gzipped pickle") from None
    if not isinstance(values, dict):
        raise BadInput(f"{path} holds a {type(values).__name__}; wanted a dict of tensors")
    return values


def _gunzip(packed: bytes) -> bytes:
    chunks, size = [], 0
    with igzip.open(io.BytesIO(packed)) as file:  # type: ignore[no-untyped-call]
        for chunk in iter(lambda: file.read(8 << 20), b""):
            chunks.append(chunk)
            size += len(chunk)
            if size > MAX_BYTES:
                raise Refused(f"unpacks to over {MAX_BYTES:,} bytes")
    return b"".join(chunks)


@dataclass
class _Torch:
    """Stands in for the three things that a tensor's pickle calls."""

    wrap: Wrap
    tensor_bytes: int = 0

    def call(self, function: object, arguments: Any) -> tuple[Any, int]:
        if type(arguments) is not tuple:
            raise TypeError
        if function is _HOOKS:
            return {}, 0
        if function is _STORAGE:
            return _storage(*arguments), 0
        if function is not _TENSOR:
            return call(function, arguments)
        # An expanded tensor is rightly larger than its file, so tensors have a limit of their own.
        view = _view(*arguments[:4])
        self.tensor_bytes += math.prod(view.shape) * view.itemsize
        if self.tensor_bytes > MAX_BYTES:
            raise Refused(f"has over {MAX_BYTES:,} bytes of tensors")
        return PickleLeaf(self.wrap(view.copy())), 0


def _unwrapped(value: Any) -> Any:
    if type(value) is dict:
        return {key: _unwrapped(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(_unwrapped, value))
    return value.value if type(value) is PickleLeaf else value


def _storage(data: bytes) -> _Storage:
    header = _STORAGE_HEADER.match(data)
    if not header:
        raise ValueError
    values = np.frombuffer(data, _DTYPES[header[1]], offset=header.end())
    if values.size != int.from_bytes(header[2], "little"):
        raise ValueError
    return _Storage(values)


def _view(storage: Any, offset: Any, shape: Any, strides: Any) -> NDArray[Any]:
    if type(storage) is not _Storage or any(
        type(n) is not int or not 0 <= n <= MAX_BYTES for n in (offset, *shape, *strides)
    ):
        raise TypeError
    values = storage.values
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    if all(shape) and last >= values.size:
        raise ValueError
    return np.lib.stride_tricks.as_strided(values[offset:], shape, [stride * values.itemsize for stride in strides])
