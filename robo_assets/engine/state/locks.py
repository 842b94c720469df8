"""`flock` locks. The kernel drops one when its last holder dies, so none is ever stale."""

import fcntl
import os
import time
from pathlib import Path
from typing import Self

POLL_SECONDS = 0.2


class Lock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.descriptor: int | None = None

    def try_acquire(self, shared: bool = False) -> bool:
        descriptor = self._open()
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise OSError(error.errno, f"cannot lock ({error.strerror}); see docs/scale.md", str(self.path)) from None
        self.descriptor = descriptor
        return True

    def release(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None

    def __enter__(self) -> Self:
        while not self.try_acquire():
            time.sleep(POLL_SECONDS)
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _open(self) -> int:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        # NFS grants an exclusive lock only on a file that is open for writing.
        return os.open(self.path, os.O_RDWR | os.O_CREAT, 0o666)


class NodeLock(Lock):
    """A lock that all users of one machine share. Its folder is local, where reading is enough to lock."""

    def __init__(self, name: str) -> None:
        # Not TMPDIR: Slurm gives each job its own.
        super().__init__(Path(os.environ.get("ROBO_ASSETS_LOCK_DIR", "/tmp/robo_assets.locks")) / name)

    def _open(self) -> int:
        try:
            return os.open(self.path, os.O_RDONLY | os.O_NOFOLLOW)
        except FileNotFoundError:
            self.path.parent.mkdir(parents=True, exist_ok=True)
        if self.path.parent.stat().st_uid == os.getuid():
            self.path.parent.chmod(0o1777)
        try:
            descriptor = os.open(self.path, os.O_RDONLY | os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            return self._open()
        os.fchmod(descriptor, 0o444)
        return descriptor
