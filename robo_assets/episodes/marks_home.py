"""Where a dataset's marks lie. They are a person's work, so they live beside `out`, which people delete and rename."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from robo_assets.engine.files import replacing, sync
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.locks import Lock
from robo_assets.episodes.marks import Edit, Mark, merge_marks, read_marks, write_marks

IN_OUT = "marks.txt"
"""Marks in `out` under this name are read too, until a build or the review page moves them."""


class MarksHome:
    """Only `settle` and `write` change a file."""

    def __init__(self, out: Path, chosen: Path | None) -> None:
        """`chosen` is the setting `marks`. That file is then the only one."""
        self._out, self._chosen, self._layout = out, chosen, Layout(out)

    @property
    def file(self) -> Path:
        """Where new marks go. That is in `out` only if nothing can be written beside it, as for a mount point."""
        if self._chosen:
            return self._chosen
        beside = Path(f"{self._out.resolve()}.marks.txt")
        is_closed = beside.parent.is_dir() and not os.access(beside.parent, os.W_OK)
        return self._out / IN_OUT if is_closed and not beside.exists() else beside

    def files(self) -> list[Path]:
        """All that hold marks now, oldest first. If there is none, `file`."""
        home, changed = self.file, dict[Path, int]()
        # In this order a move that is under way hides no mark.
        for path in [] if self._chosen else [*self._brought_along(home), self._out / IN_OUT, home]:
            with suppress(FileNotFoundError, NotADirectoryError):
                changed[path] = path.stat().st_mtime_ns
        return sorted(changed, key=changed.__getitem__) or [home]

    def read(self) -> dict[str, Mark]:
        while True:
            files = self.files()
            marks = read_marks(*files)
            if files == self.files():
                return marks

    def settle(self) -> None:
        """Moves all marks into `file`. A user who may not write there goes on reading them where they are."""
        if not self._chosen and (self.files()[0].exists() or self._spares()):
            with suppress(PermissionError), self._lock():
                self._gather()
                self._keep_spare()

    def write(self, edits: Iterable[Edit]) -> None:
        with self._lock():
            self._gather()
            write_marks(self.file, edits)
            self._keep_spare()

    def _gather(self) -> None:
        home, files = self.file, self.files()
        if files == [home]:
            return
        if len(files) == 1:
            _copy(files[0], home)  # Byte for byte, so that the splits stay current.
        else:
            merge_marks(files, home)
        for file in files:
            if file != home:
                file.unlink()

    def _keep_spare(self) -> None:
        """A copy in `out` carries the marks along when that folder alone is renamed or copied."""
        home = self.file
        spare = self._spare_of(home)
        if not self._chosen and home.exists():
            _copy(home, spare)
        for other in self._spares():
            if other != spare or not home.exists():
                other.unlink()

    def _brought_along(self, home: Path) -> list[Path]:
        """The copy that was made of another home's marks. One of this home's is stale if the user deleted those."""
        return [] if home.exists() else [spare for spare in self._spares() if spare != self._spare_of(home)]

    def _spare_of(self, home: Path) -> Path:
        return self._layout.state / f"marks-{hash_bytes(os.fsencode(home))[:16]}.txt"

    def _spares(self) -> list[Path]:
        return sorted(self._layout.state.glob("marks-*.txt"))

    def _lock(self) -> Lock:
        return Lock(self._layout.locks / "@marks")


def _copy(source: Path, target: Path) -> None:
    if target.exists() and target.read_bytes() == source.read_bytes():
        return
    with replacing(target) as temporary:
        shutil.copy(source, temporary)
        sync(temporary)
    sync(target.parent)
