"""Stands between HDF5's library and a file, to stop damage that costs the library all its time or memory.

Text and other values of varying length lie in heaps, each a chain of objects that give their sizes. At an object of
zeros, as a hole in a download leaves, the library steps on by nothing, for ever, and no signal reaches Python. A
value points to its object and gives its length, for which the library fills memory before it looks at the object.
"""

import os
import re
import struct
from typing import Any
from urllib.parse import quote

from robo_assets.engine.remote.fetching import RawFile

_SIGNATURE = b"GCOL\x01\0\0\0"
# A heap's own header has the same length, and its size in the same place.
_OBJECT = struct.Struct("<H6xQ")
# A value's length, its heap's address, and its number there.
_POINTER = struct.Struct("<IQ4x")
# The type of text of varying length, in ASCII or UTF-8. In an attribute the value follows within a few bytes.
_TEXT_TYPE = re.compile(rb"\x19\x01[\0\x01]\0\x10\0\0\0")
_ATTRIBUTE_BYTES = 96
_MAX_HEADER_BYTES = 1 << 16
MAX_VALUE_BYTES = 64 << 20


class HeapCheckedFile(RawFile):
    def __repr__(self) -> str:
        """h5py takes this for the file's name, and keeps only ASCII."""
        return quote(os.fsencode(str(self.name)))

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        if count >= _OBJECT.size and memoryview(buffer)[: len(_SIGNATURE)] == _SIGNATURE:
            self._require_whole_heap(self.tell() - count)
        elif count <= _MAX_HEADER_BYTES:
            for found in _TEXT_TYPE.finditer(memoryview(buffer).cast("B")[:count]):
                self._require_modest_attribute(self.tell() - count + found.end())
        return count

    def _require_modest_attribute(self, start: int) -> None:
        following, file_size = self.pread(_ATTRIBUTE_BYTES, start), os.fstat(self.fileno()).st_size
        for offset in range(len(following) - _POINTER.size):
            length, heap = _POINTER.unpack_from(following, offset)
            if length > MAX_VALUE_BYTES and heap < file_size and self.pread(len(_SIGNATURE), heap) == _SIGNATURE:
                raise ValueError(f"it is damaged at byte {start + offset:,}, where a text claims {length:,} bytes")

    def _require_whole_heap(self, start: int) -> None:
        place, end = start + _OBJECT.size, start + self._object(start)[1]
        if end > os.fstat(self.fileno()).st_size:
            raise ValueError(f"it is damaged at byte {start:,}, where a heap claims more than the file holds")
        while place + _OBJECT.size <= end:
            number, size = self._object(place)
            if not (number or size):
                raise ValueError(f"it is damaged at byte {place:,}, where it has only zeros")
            if size > end - place:
                raise ValueError(f"it is damaged at byte {place:,}, where a value claims {size:,} bytes")
            # Number 0 is the free space, whose size includes its header.
            place += _OBJECT.size + -(-size // 8) * 8 if number else size

    def _object(self, place: int) -> tuple[int, int]:
        return _OBJECT.unpack(self.pread(_OBJECT.size, place).ljust(_OBJECT.size, b"\0"))
