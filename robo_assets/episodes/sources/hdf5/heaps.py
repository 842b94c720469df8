"""Stands between HDF5's library and a file, to stop the one damage on which the library never returns.

Text and other values of varying length lie in heaps, each a chain of objects that give their sizes. At an object of
zeros, as a hole in a download leaves, the library steps on by nothing, for ever, and no signal reaches Python.
"""

import os
import struct
from typing import Any
from urllib.parse import quote

from robo_assets.engine.remote.fetching import RawFile

_SIGNATURE = b"GCOL\x01\0\0\0"
# A heap's own header has the same length, and its size in the same place.
_OBJECT = struct.Struct("<H6xI4x")


class HeapCheckedFile(RawFile):
    def __repr__(self) -> str:
        """h5py takes this for the file's name, and keeps only ASCII."""
        return quote(os.fsencode(str(self.name)))

    def readinto(self, buffer: Any, /) -> int:
        count = super().readinto(buffer)
        if count >= _OBJECT.size and memoryview(buffer)[: len(_SIGNATURE)] == _SIGNATURE:
            self._require_whole_heap(self.tell() - count)
        return count

    def _require_whole_heap(self, start: int) -> None:
        at, end = start + _OBJECT.size, start + self._object(start)[1]
        while at + _OBJECT.size <= end:
            number, size = self._object(at)
            if not (number or size):
                raise ValueError(f"it is damaged at byte {at:,}, where it has only zeros")
            # Number 0 is the free space, whose size includes its header.
            at += _OBJECT.size + -(-size // 8) * 8 if number else size

    def _object(self, at: int) -> tuple[int, int]:
        return _OBJECT.unpack(self.pread(_OBJECT.size, at).ljust(_OBJECT.size, b"\0"))
