"""Reads a cache file, ours or NAVSIM's, without running anything that it names and without torch."""

import io
import math
import pickletools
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
from robo_assets.engine.files import lfs_complaint
from robo_assets.formats.tensor_writer import STORAGES
from robo_assets.formats.unpickle_numpy import PICKLE_NAMES, Refused, apply_state, call

MAX_BYTES = 1 << 30
MAX_OPCODES = 1_000_000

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
_LITERAL = re.compile(r"(SHORT_)?BIN(UNICODE|BYTES)8?|BININT[12]?|BINFLOAT|LONG1|BYTEARRAY8")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}

Wrap = Callable[[NDArray[Any]], Any]


@dataclass(frozen=True)
class _Storage:
    values: NDArray[Any]


def read_tensors(path: str | Path, wrap: Wrap = np.asarray) -> dict[str, Any]:
    """Each tensor is `wrap` of a writable array. `BadInput` if the file is damaged or holds other classes."""
    packed = Path(path).read_bytes()
    try:
        values = _Machine(wrap).run(_gunzip(packed))
    except Refused as error:
        raise BadInput(f"{path} {error}") from None
    except (BadGzipFile, isal_zlib.error, EOFError, LookupError, ValueError, TypeError, OverflowError):  # type: ignore[misc]
        damaged = f"{path} is empty, cut short or damaged ({len(packed):,} bytes); wanted a gzipped pickle"
        raise BadInput(lfs_complaint(path) or damaged) from None
    if not isinstance(values, dict):
        raise BadInput(f"{path} holds a {type(values).__name__}; wanted a dict of tensors")
    return values


def _gunzip(packed: bytes) -> bytes:
    chunks, size = [], 0
    with igzip.open(io.BytesIO(packed)) as file:  # type: ignore[no-untyped-call]
        while chunk := file.read(8 << 20):
            chunks.append(chunk)
            if (size := size + len(chunk)) > MAX_BYTES:
                raise Refused(f"unpacks to over {MAX_BYTES:,} bytes")
    return b"".join(chunks)


class _Machine:
    """Follows the few opcodes that a dict of tensors needs."""

    def __init__(self, wrap: Wrap) -> None:
        self._wrap = wrap
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self._bytes_left = MAX_BYTES

    def run(self, data: bytes) -> Any:
        for number, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if number > MAX_OPCODES or self._bytes_left < 0:
                raise Refused(f"has over {MAX_OPCODES:,} pickle opcodes or {MAX_BYTES:,} bytes of tensors")
            self._step(opcode.name, argument)
        (value,) = self._stack
        return value

    def _step(self, name: str, argument: Any) -> None:
        stack = self._stack
        match name:
            case "PROTO" | "FRAME" | "STOP":
                pass
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MARK":
                self._marks.append(len(stack))
            case "EMPTY_DICT" | "EMPTY_LIST":
                stack.append({} if name == "EMPTY_DICT" else [])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._take(None if name == "TUPLE" else int(name[-1]))))
            case "APPEND" | "APPENDS":
                elements = self._take(1 if name == "APPEND" else None)
                list.extend(stack[-1], elements)
            case "SETITEM" | "SETITEMS":
                pairs = self._take(2 if name == "SETITEM" else None)
                if not all(isinstance(key, str | int) for key in pairs[::2]):
                    raise Refused("has a dict key that is neither text nor an integer")
                dict.update(stack[-1], zip(pairs[::2], pairs[1::2], strict=True))
            case "GLOBAL" | "STACK_GLOBAL":
                stack.append(_look_up(*(argument.split(" ", 1) if argument else self._take(2))))
            case "REDUCE":
                stack.append(self._call(*self._take(2)))
            case "BUILD":
                state = stack.pop()
                self._bytes_left -= apply_state(stack[-1], state)
            case _ if name in _CONSTANTS or _LITERAL.fullmatch(name):
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise Refused(f"has the pickle opcode {name}; wanted a dict of tensors")

    def _take(self, count: int | None) -> list[Any]:
        start = self._marks.pop() if count is None else -count
        taken = self._stack[start:]
        del self._stack[start:]
        return taken

    def _call(self, function: object, arguments: Any) -> Any:
        if type(arguments) is not tuple:
            raise TypeError
        if function is _HOOKS:
            return {}
        if function is _STORAGE:
            return _storage(*arguments)
        if function is _TENSOR:
            view = _view(*arguments[:4])
            self._bytes_left -= math.prod(view.shape) * view.itemsize
            return self._wrap(view.copy()) if self._bytes_left >= 0 else None
        value, size = call(function, arguments)
        self._bytes_left -= size
        return value


def _look_up(module: object, name: object) -> Any:
    if type(module) is not str or type(name) is not str:
        raise TypeError
    if (module, name) not in _NAMES:
        raise Refused(f"asks for {module[:80]}.{name[:80]}, which was not run; wanted tensors, arrays and plain data")
    return _NAMES[module, name]


def _storage(data: bytes) -> _Storage:
    if not (header := _STORAGE_HEADER.match(data)):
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
