"""Checked stand-ins for the NumPy names that a pickle may use. NumPy only ever sees dtypes that were made here."""

import math
import re
import sys
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

_DTYPE_CODE = re.compile(r"b1|[iu][1248]|f[248]|c8|c16|O[48]|[SU][0-9]{1,6}")
_MAX_DIMENSIONS = 8
_MAX_EMPTY_ROWS = 4096


class Refused(Exception):
    """Why a file is not read, as the words that follow its name."""


class _Name(Enum):
    NDARRAY = "numpy.ndarray"
    DTYPE = "numpy.dtype"
    RECONSTRUCT = "numpy.core.multiarray._reconstruct"
    SCALAR = "numpy.core.multiarray.scalar"
    FROMBUFFER = "numpy.core.numeric._frombuffer"


PICKLE_NAMES: dict[tuple[str, str], Any] = {
    (module.replace(".core", core), attribute): name
    for name in _Name
    for module, attribute in [name.value.rsplit(".", 1)]
    for core in (".core", "._core")
}
NPY_NAMES = {key: name for key, name in PICKLE_NAMES.items() if name is not _Name.FROMBUFFER}
_NDARRAY, _DTYPE, _RECONSTRUCT, _SCALAR, _FROMBUFFER = _Name


@dataclass(slots=True)
class _Dtype:
    """Takes a pickled dtype's place, so that its state (flags, item size, fields) never reaches the real one."""

    value: np.dtype[Any]


def dtype_from(code: str, byte_order: str) -> np.dtype[Any]:
    if not _DTYPE_CODE.fullmatch(code):
        raise Refused(f"has an array of type {code[:20]!r}; wanted numbers, text or objects")
    return np.dtype(object if code[0] == "O" else byte_order + code)


def array_from(raw: bytes | bytearray, dtype: np.dtype[Any], shape: tuple[int, ...], order: Any) -> np.ndarray:
    """A view of `raw`, which must hold exactly the values that `shape` asks for."""
    if dtype.hasobject or type(raw) not in (bytes, bytearray):
        raise Refused("builds an array of objects from raw bytes, or one of numbers from something else")
    _check_shape(shape, len(raw), dtype.itemsize)
    if dtype.kind == "U" and raw and np.frombuffer(raw, dtype.byteorder + "u4").max() > sys.maxunicode:
        raise Refused("has a text array that is not Unicode")
    return np.ndarray(shape, dtype, raw, 0, None, _one_of(order, "CF"))


def call(name: object, arguments: Any) -> tuple[Any, int]:
    """What calling `name` would have given, and the bytes of array data in it."""
    if type(arguments) is not tuple:
        raise TypeError
    if name is _FROMBUFFER:
        if len(arguments) == 5:  # Neither C nor Fortran order: the axes come permuted.
            raw, dtype, shape, _, axes = arguments
            return array_from(raw, _real(dtype), shape, "C").transpose(axes), len(raw)
        raw, dtype, shape, order = arguments
        return array_from(raw, _real(dtype), shape, order), len(raw)
    if name is _RECONSTRUCT and arguments[0] is _NDARRAY:
        return np.empty(0), 0
    if name is _SCALAR:
        dtype, raw = arguments
        real = _real(dtype)
        return (array_from(raw, real, (), "C")[()], len(raw) - 8) if real.itemsize else (real.type(), 0)
    if name is _DTYPE:
        return _Dtype(dtype_from(arguments[0], "=")), 0
    raise Refused("calls something in a way that NumPy's own pickles never do")


def apply_state(target: object, state: Any) -> int:
    """Finishes a dtype or an array. Returns the bytes of array data that took."""
    if type(state) is not tuple:
        raise TypeError
    if type(target) is _Dtype:
        if any(part is not None for part in state[2:5]):
            raise Refused("has an array with fields; wanted numbers, text or objects")
        target.value = target.value.newbyteorder(_one_of(state[1], "<>|="))
        return 0
    if type(target) is not np.ndarray or target.size or target.base is not None:
        raise Refused("sets the state of something other than a new array")
    _, shape, dtype, fortran, contents = state
    real = _real(dtype)
    if real.hasobject and type(contents) is list:
        _check_shape(shape, len(contents), 1)
        if np.ndarray in map(type, contents):  # NumPy frees these recursively, so a long chain overflows the stack.
            raise Refused("has an array of arrays")
    elif type(contents) is bytes:
        array_from(contents, real, shape, "C")
    else:
        raise TypeError
    target.__setstate__((1, shape, real, fortran is True, contents))  # type: ignore[arg-type]
    return len(contents)


def _one_of(letter: object, letters: str) -> Any:
    if type(letter) is not str or len(letter) != 1 or letter not in letters:
        raise TypeError
    return letter


def _real(dtype: object) -> np.dtype[Any]:
    if type(dtype) is not _Dtype:
        raise TypeError
    return dtype.value


def _check_shape(shape: tuple[int, ...], available: int, item_size: int) -> None:
    if type(shape) is not tuple or len(shape) > _MAX_DIMENSIONS:
        raise TypeError
    for size in shape:
        if type(size) is not int or size < 0:
            raise TypeError
    if math.prod(shape) * item_size != available or (
        not available and math.prod(size or 1 for size in shape) > _MAX_EMPTY_ROWS
    ):
        raise Refused(f"has an array of shape {shape} whose data has length {available:,}; it is cut short or damaged")
