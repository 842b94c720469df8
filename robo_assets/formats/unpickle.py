"""Reads pickles and .npy files that may be hostile. The result is plain containers, scalars and NumPy arrays.

`pickle.Unpickler` with a restricted `find_class` is not enough: a few bytes make it allocate gigabytes (a memo index,
a length prefix), hash for ever (nested tuples as a key) or hand NumPy forged pointers. So the opcodes that plain data
needs are interpreted here, nothing that a file names is ever imported or called, and sizes are checked first.
"""

import os
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from operator import length_hint
from pathlib import Path
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput
from robo_assets.formats.unpickle_numpy import (
    NPY_NAMES,
    PICKLE_NAMES,
    Refused,
    apply_state,
    array_from,
    call,
    dtype_from,
)

MAX_FILE_BYTES = 512 << 20
MAX_OPCODES = 20_000_000
MAX_DEPTH = 32
MAX_KEY_LENGTH = 1024
# How much larger than its file a value may be, once everything that it shares is counted at each use.
MAX_GROWTH = 16

_NPY_HEADER = re.compile(
    rb"\x93NUMPY(?:\x01\x00..|[\x02\x03]\x00....)"
    rb"\{'descr': '([<>|=])(\w{1,8})', 'fortran_order': (True|False), 'shape': \(([\d, ]{0,200})\),? ?\} *\n",
    re.DOTALL,
)
_SCALARS = frozenset({str, bytes, int, float, bool, type(None), *np.sctypeDict.values()})
_CONSTANTS = {0x4E: None, 0x88: True, 0x89: False, 0x29: ()}
_NUMBERS = {0x47: struct.Struct(">d"), 0x4A: struct.Struct("<i"), 0x4D: struct.Struct("<H")}
_UINT32, _UINT64 = struct.Struct("<I"), struct.Struct("<Q")
_STRINGS: dict[int, tuple[struct.Struct, Callable[[bytes], Any]]] = {
    0x43: (struct.Struct("B"), bytes),
    0x42: (_UINT32, bytes),
    0x8E: (_UINT64, bytes),
    0x96: (_UINT64, bytearray),
    0x58: (_UINT32, bytes.decode),
}

DAMAGE = (LookupError, ValueError, TypeError, OverflowError, struct.error)
"""What `unpickle` raises for a pickle that is cut short or damaged."""

Names = dict[tuple[str, str], Any]
Call = Callable[[object, Any], tuple[Any, int]]


@dataclass(frozen=True, slots=True)
class PickleLeaf:
    """A finished value that a caller's own `Call` made and vouches for."""

    value: Any


def load_pickle(path: str | Path) -> Any:
    """A pickle of protocol 3 to 5. `BadInput` if it is damaged, over the limits, or holds anything but plain data."""
    return _load(path, lambda data: unpickle(data, PICKLE_NAMES))


def load_npy(path: str | Path) -> Any:
    """What was given to `numpy.save`: an array, or the dict or other object that NumPy wrapped in one."""
    return _load(path, _parse_npy)


def _load(path: str | Path, parse: Callable[[bytes], Any]) -> Any:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size > MAX_FILE_BYTES:
            raise BadInput(f"{path} has {size:,} bytes; wanted at most {MAX_FILE_BYTES:,}")
        data = file.read(size)
    try:
        return parse(data)
    except Refused as error:
        raise BadInput(f"{path} {error}") from None
    except DAMAGE:
        raise BadInput(f"{path} is cut short or damaged; wanted a whole pickle") from None


def _parse_npy(data: bytes) -> Any:
    header = _NPY_HEADER.match(data)
    if not header:
        raise Refused("is not a .npy file of numbers, text or pickled plain data")
    order, code, fortran, shape = (group.decode() for group in header.groups())
    if code != "O":
        sizes = tuple(map(int, shape.replace(",", " ").split()))
        return array_from(bytearray(data[header.end() :]), dtype_from(code, order), sizes, "CF"[fortran == "True"])
    value = unpickle(data, NPY_NAMES, start=header.end())
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def unpickle(data: bytes, names: Names, call: Call = call, start: int = 0) -> Any:
    """`names` has a stand-in for each name that it may ask for, and `call` gives what calling one would have."""
    value = _interpret(data, start, names, call)
    _check_plain(value, allowance=MAX_GROWTH * len(data) + (1 << 20))
    return value


def _interpret(data: bytes, at: int, names: Names, call: Call) -> Any:
    """One flat loop with the commonest opcodes first, since a driving log has about a million of them."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: list[Any] = []
    push, pop, remember = stack.append, stack.pop, memo.append
    array_bytes = 0
    for _ in range(MAX_OPCODES):
        opcode = data[at]
        at += 1
        if opcode == 0x68:  # BINGET
            push(memo[data[at]])
            at += 1
        elif opcode == 0x94:  # MEMOIZE
            remember(stack[-1])
        elif opcode == 0x8C:  # SHORT_BINUNICODE, and the MEMOIZE that nearly always follows
            end = at + 1 + data[at]
            value = data[at + 1 : end].decode()
            push(value)
            at = end
            if data[at] == 0x94:
                remember(value)
                at += 1
        elif opcode == 0x4B:  # BININT1
            push(data[at])
            at += 1
        elif opcode == 0x28:  # MARK
            marks.append(len(stack))
        elif opcode == 0x74:  # TUPLE
            mark = marks.pop()
            stack[mark:] = (tuple(stack[mark:]),)
        elif opcode == 0x52:  # REDUCE
            arguments = pop()
            stack[-1], size = call(stack[-1], arguments)
            array_bytes = _within_file(array_bytes + size, data)
        elif opcode in _STRINGS:
            prefix, convert = _STRINGS[opcode]
            begin = at + prefix.size
            at = begin + prefix.unpack_from(data, at)[0]
            push(convert(data[begin:at]))  # A false length is harmless: the slice ends with the file.
        elif 0x85 <= opcode <= 0x87:  # TUPLE1 to TUPLE3
            stack[0x84 - opcode :] = (tuple(stack[0x84 - opcode :]),)
        elif opcode == 0x6A:  # LONG_BINGET
            push(memo[_UINT32.unpack_from(data, at)[0]])
            at += 4
        elif opcode == 0x72 or opcode == 0x71:  # LONG_BINPUT, BINPUT: picklers leave no gaps between these
            index, at = (_UINT32.unpack_from(data, at)[0], at + 4) if opcode == 0x72 else (data[at], at + 1)
            if index == len(memo):
                remember(stack[-1])
            else:
                memo[index] = stack[-1]
        elif opcode in _NUMBERS:
            number = _NUMBERS[opcode]
            push(number.unpack_from(data, at)[0])
            at += number.size
        elif opcode == 0x7D:  # EMPTY_DICT
            push({})
        elif opcode == 0x5D:  # EMPTY_LIST
            push([])
        elif opcode in _CONSTANTS:
            push(_CONSTANTS[opcode])
        elif opcode == 0x75 or opcode == 0x73:  # SETITEMS, SETITEM
            mark = marks.pop() if opcode == 0x75 else len(stack) - 2
            keys = stack[mark::2]
            # Hashing a container or comparing long keys, again and again, would take for ever.
            if not _SCALARS.issuperset(map(type, keys)) or max(map(length_hint, keys), default=0) > MAX_KEY_LENGTH:
                raise Refused("has a dict key that is neither short text nor a number")
            dict.update(stack[mark - 1], zip(keys, stack[mark + 1 :: 2], strict=True))
            del stack[mark:]
        elif opcode == 0x65 or opcode == 0x61:  # APPENDS, APPEND
            mark = marks.pop() if opcode == 0x65 else len(stack) - 1
            list.extend(stack[mark - 1], stack[mark:])
            del stack[mark:]
        elif opcode == 0x62:  # BUILD
            state = pop()
            array_bytes = _within_file(array_bytes + apply_state(stack[-1], state), data)
        elif opcode == 0x8A and data[at] <= 9:  # LONG1; longer integers can be made to collide as keys
            begin, at = at + 1, at + 1 + data[at]
            push(int.from_bytes(data[begin:at], "little", signed=True))
        elif opcode == 0x93:  # STACK_GLOBAL
            stack[-2:] = (_look_up(names, stack[-2], stack[-1]),)
        elif opcode == 0x63:  # GLOBAL
            module, name, _rest = data[at : at + 512].split(b"\n", 2)
            at += len(module) + len(name) + 2
            push(_look_up(names, module.decode(), name.decode()))
        elif opcode == 0x95 or opcode == 0x80:  # FRAME, PROTO
            at += 8 if opcode == 0x95 else 1
        elif opcode == 0x2E:  # STOP
            (value,) = stack
            return value
        else:
            raise Refused(f"has the pickle opcode {opcode:#04x} at byte {at - 1}; wanted plain data, protocol 3 to 5")
    raise Refused(f"has over {MAX_OPCODES:,} pickle opcodes")


def _within_file(array_bytes: int, data: bytes) -> int:
    if array_bytes > len(data) + (1 << 20):
        raise Refused("makes more array data than the file holds")
    return array_bytes


def _look_up(names: Names, module: object, name: object) -> Any:
    if type(module) is not str or type(name) is not str:
        raise TypeError
    if (module, name) not in names:
        asked = f"{module[:80]}.{name[:80]}"
        raise Refused(f"asks for {asked!r}, which was not run; wanted only plain data and NumPy arrays")
    return names[module, name]


def _check_plain(root: Any, allowance: int) -> None:
    """Refuses cycles, deep nesting and sharing that would blow up in the hands of whoever walks the value next."""
    level = [root]
    for _ in range(MAX_DEPTH):
        groups = []
        for value in level:
            kind = type(value)
            if kind is str or kind is bytes or kind is np.str_ or kind is np.bytes_:
                allowance -= len(value)
            elif kind is np.ndarray:
                allowance -= value.nbytes
                if value.dtype.hasobject:
                    groups.append(value.flat)
            elif kind is list or kind is tuple:
                groups.append(value)
            elif kind is dict:
                groups += (value, value.values())
            elif kind not in _SCALARS and kind is not PickleLeaf:
                raise Refused("holds something other than plain data and NumPy arrays")
        allowance -= sum(map(len, groups))
        if allowance < 0:
            raise Refused(f"repeats its contents to over {MAX_GROWTH} times its size")
        if not groups:
            return
        level = list(chain.from_iterable(groups))
    raise Refused(f"is nested over {MAX_DEPTH} levels deep, or contains itself")
