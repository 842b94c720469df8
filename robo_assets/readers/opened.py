"""How a reader tells that a file is still the one that it opened, with no list of every file's state."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NOT_BUILT = "a build is under way, was interrupted or has not been run; run `robo-assets build`"
OPEN_AGAIN = "let `robo-assets build` finish, and open the dataset again"


class Opened:
    """The moment at which a reader opened `out`. Make it before reading anything there. It pickles to workers.

    A build publishes by renaming, which dates both the file's inode and its folder. `chmod` and `ln` date only the
    inode, and a new neighbour only the folder, so neither stops a training run.
    """

    def __init__(self, out: Path) -> None:
        # Resolved, so that a link such as `latest` may be pointed elsewhere meanwhile.
        self.out = out.resolve()
        self._moment, self._inode = time.time_ns(), 0
        if self.out.is_dir():
            # A file server's clock may be ahead of this one. A build ends by writing its card into `out`.
            status = self.out.stat()
            self._moment, self._inode = max(self._moment, status.st_ctime_ns), status.st_ino

    def has_changed(self, path: str | Path) -> bool:
        try:
            file, out = os.stat(path), os.stat(self.out)
            if out.st_ctime_ns > self._moment and out.st_ino != self._inode:
                return True
            return (
                file.st_ctime_ns > self._moment
                and max(file.st_mtime_ns, os.stat(os.path.dirname(path)).st_mtime_ns) > self._moment
            )
        except (FileNotFoundError, NotADirectoryError):
            return True

    def require(self, path: str | Path) -> None:
        if self.has_changed(path):
            raise ValueError(f"{path} is gone, or was rebuilt after this reader was opened; {OPEN_AGAIN}") from None

    @contextmanager
    def reading(self, path: Path) -> Iterator[Path]:
        """Looks afterwards, so that no rename slips in between the look and the read."""
        try:
            yield path
        finally:
            self.require(path)
