"""Which files are opened, by any code in any process. Python's audit hook misses Arrow, FFmpeg and SQLite."""

import ctypes
import os
import struct
from contextlib import contextmanager

IN_OPEN, IN_ISDIR = 0x20, 0x40000000
EVENT = struct.Struct("iIII")


@contextmanager
def files_opened_under(*roots):
    """Yields a set that afterwards holds their paths, as inotify saw them."""
    libc, opened = ctypes.CDLL(None, use_errno=True), set()
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        folders = [folder for root in roots for folder, _, _ in os.walk(root)]
        watches = {libc.inotify_add_watch(events.fileno(), os.fsencode(folder), IN_OPEN): folder for folder in folders}
        assert -1 not in watches, os.strerror(ctypes.get_errno())
        yield opened
        while data := events.read(1 << 16):
            while data:
                watch, mask, _, length = EVENT.unpack_from(data)
                name, data = data[EVENT.size : EVENT.size + length], data[EVENT.size + length :]
                if not mask & IN_ISDIR:
                    opened.add(os.path.join(watches[watch], os.fsdecode(name.rstrip(b"\0"))))
