"""Writes a cache file: a gzipped pickle of a dict of torch tensors.

The pickle is the one torch would write, spelled out here. torch's own names each tensor by its memory address, so equal
tensors would give unequal files; and this way a worker needs no torch, and pixels are compressed where they lie.
"""

import pickle
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

BFLOAT16 = np.dtype([("bfloat16", "<u2")])
"""Stands in for the one common torch type that NumPy lacks."""

STORAGES: dict[np.dtype[Any], str] = {
    np.dtype("<f2"): "HalfStorage",
    np.dtype("<f4"): "FloatStorage",
    np.dtype("<f8"): "DoubleStorage",
    np.dtype("<c8"): "ComplexFloatStorage",
    np.dtype("<c16"): "ComplexDoubleStorage",
    np.dtype("i1"): "CharStorage",
    np.dtype("<i2"): "ShortStorage",
    np.dtype("<i4"): "IntStorage",
    np.dtype("<i8"): "LongStorage",
    np.dtype("u1"): "ByteStorage",
    np.dtype("?"): "BoolStorage",
    BFLOAT16: "BFloat16Storage",
}

# What `torch.save` puts first in its legacy format, which is the one that a pickled storage uses.
_SYSTEM = {"protocol_version": 1001, "little_endian": True, "type_sizes": {"short": 2, "int": 4, "long": 4}}
_PREAMBLE = b"".join(pickle.dumps(value, 2) for value in (0x1950A86A20F9469CFC6C, 1001, _SYSTEM))
_GZIP = 31

Pieces = Iterator[bytes | NDArray[np.uint8]]


def write_tensors(path: Path, values: Mapping[str, Any]) -> None:
    """Arrays are stored as tensors. `TypeError` for anything but those, scalars, text and containers of them."""
    compressor = isal_zlib.compressobj(1, wbits=_GZIP)
    with open(path, "wb") as file:
        for piece in (pickle.PROTO + b"\x04", *_pickled(values), pickle.STOP):
            file.write(compressor.compress(piece))
        file.write(compressor.flush())


def _pickled(value: Any) -> Pieces:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        yield from _tensor(value)
    elif type(value) in (str, bytes, int, float, bool, type(None)):
        yield _opcodes(value, 3)
    elif isinstance(value, Mapping):
        yield from _container(pickle.EMPTY_DICT, [part for pair in value.items() for part in pair], pickle.SETITEMS)
    elif isinstance(value, list):
        yield from _container(pickle.EMPTY_LIST, value, pickle.APPENDS)
    elif isinstance(value, tuple):
        yield from _container(b"", value, pickle.TUPLE)
    elif hasattr(value, "untyped_storage"):
        yield from _tensor(_from_torch(value))
    else:
        raise TypeError(f"a cache cannot hold a {type(value).__name__}; wanted tensors, numbers, text or lists of them")


def _container(opening: bytes, elements: Any, closing: bytes) -> Pieces:
    yield opening + pickle.MARK
    for element in elements:
        yield from _pickled(element)
    yield closing


def _tensor(array: NDArray[Any]) -> Pieces:
    if array.dtype not in STORAGES:
        raise TypeError(f"a cache cannot hold an array of {array.dtype}; wanted a type that torch has")
    array = np.asarray(array, order="C")
    storage = b"".join(
        (
            _PREAMBLE + pickle.PROTO + b"\x02" + pickle.MARK + _opcodes("storage"),
            f"ctorch\n{STORAGES[array.dtype]}\n".encode(),
            *map(_opcodes, ("0", "cpu", array.size, None)),
            pickle.TUPLE + pickle.BINPERSID + pickle.STOP + pickle.dumps(["0"], 2) + struct.pack("<q", array.size),
        )
    )
    yield b"ctorch._utils\n_rebuild_tensor_v2\n(ctorch.storage\n_load_from_bytes\n"
    yield pickle.BINBYTES8 + struct.pack("<Q", len(storage) + array.nbytes) + storage
    yield array.reshape(-1).view(np.uint8)
    strides = tuple(int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim))
    yield pickle.TUPLE1 + pickle.REDUCE + b"".join(map(_opcodes, (0, array.shape, strides, False)))
    yield b"ccollections\nOrderedDict\n)R" + pickle.TUPLE + pickle.REDUCE


def _opcodes(value: Any, protocol: int = 2) -> bytes:
    return pickle.dumps(value, protocol)[2:-1]


def _from_torch(tensor: Any) -> NDArray[Any]:
    import torch

    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.detach().view(torch.int16).numpy(force=True)).view(BFLOAT16)
    return np.asarray(tensor.numpy(force=True))


def to_torch(array: NDArray[Any]) -> Any:
    import torch

    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view("<i2")).view(torch.bfloat16)
    return torch.from_numpy(array)
