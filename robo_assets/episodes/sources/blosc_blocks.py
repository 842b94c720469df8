"""Unpacks a part of a Blosc buffer. A Zarr chunk often spans several episodes, and Zarr can only unpack all of it.

The buffer is a header, a table of where each block starts, and the blocks, each compressed alone. So a shorter table
over the same blocks is a valid buffer too.
"""

import struct

import numpy as np

# The format's version, the codec's, flags, the size of a value, of all values, of a block, and of the buffer.
_HEADER = struct.Struct("<BBBBiii")
_VERSION = 2
_IS_NOT_COMPRESSED = 0x2


def unpack_range(buffer: bytes, size: int, start: int, stop: int) -> np.ndarray | None:
    """Bytes `start` to `stop` of the `size` that it should hold. None for a buffer that is laid out otherwise."""
    from numcodecs import blosc

    if len(buffer) < _HEADER.size:
        return None
    version, codec, flags, value_size, declared_size, block_size, buffer_size = _HEADER.unpack_from(buffer)
    if (version, declared_size) != (_VERSION, size):
        return None
    if buffer_size > len(buffer):  # numcodecs would read on past its end.
        raise ValueError(f"a chunk has {len(buffer):,} of its {buffer_size:,} bytes")
    if flags & _IS_NOT_COMPRESSED or not 0 < block_size <= size:
        return None
    # Blosc wants at least one whole block.
    first, end = min(start // block_size, size // block_size - 1), -(-stop // block_size)
    table = buffer[_HEADER.size + 4 * first : _HEADER.size + 4 * end]
    if len(table) != 4 * (end - first):
        return None
    unpacked = np.empty(min(end * block_size, size) - first * block_size, np.uint8)
    header = _HEADER.pack(version, codec, flags, value_size, len(unpacked), block_size, buffer_size)
    blosc.decompress(header + table + buffer[len(header) + len(table) :], unpacked)
    return unpacked[start - first * block_size : stop - first * block_size]
