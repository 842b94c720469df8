"""Writes a splitter's packs, several at once, and proves of each working file that it can be had back from its pack."""

import shutil
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from msgspec.structs import replace

from robo_assets.engine.files import sync
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.splitter import Match, Packing
from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.packs import DamagedFile, Packs, Piece, assemble, read_table, write_table
from robo_assets.engine.state.publisher import measure
from robo_assets.engine.state.receipts import Output, Receipt

# Copying, hashing and waiting for the disk all release the GIL.
_THREADS = 4


class Packer:
    """For the holder of the splits' lock."""

    def __init__(self, layout: Layout, staging: Path) -> None:
        self._layout, self._staging, self._packs = layout, staging, Packs(layout)
        self._holds = {pack.output.hash: list(pack.holds) for pack in self._packs.all}
        self._threads = ThreadPoolExecutor(_THREADS)
        self._jobs: dict[str, Future[Output]] = {}
        self._running: deque[Future[Output]] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def write(self, path: str, file: Path, packing: Packing) -> None:
        self._track(path, self._threads.submit(self._write, path, file, packing))

    def reuse(self, pack: Output, file: Path, packing: Packing) -> None:
        """One that an earlier release wrote has no table yet."""
        if pack.hash not in self._holds:
            self._track(pack.path, self._threads.submit(self._adopt, pack, file, packing))

    def has_table(self, pack: Output) -> bool:
        return pack.hash in self._holds

    def result(self, path: str) -> Output | None:
        """Waits for a pack. None for any other file."""
        return self._jobs[path].result() if path in self._jobs else None

    def completed(self, receipt: Receipt) -> Receipt:
        """With what its file holds. Being costly, a pack that is replaced is retired, until its files are safe."""
        holds = self._holds.get(receipt.outputs[0].hash)
        return replace(receipt, holds=holds, costly=True) if holds else receipt

    def announce(self) -> None:
        """Before the packs are published, so that the next build settles them if this one is killed."""
        if self._holds:
            self._layout.unsettled.touch()

    def _track(self, path: str, job: Future[Output]) -> None:
        self._jobs[path] = job
        self._running.append(job)
        if len(self._running) > _THREADS:  # A pack that waits keeps its rows in memory.
            self._running.popleft().result()

    def _write(self, path: str, file: Path, packing: Packing) -> Output:
        with self._files(packing.members) as files:
            try:
                packing.write(files, file)
            except Exception:
                self._require_sound(files)
                raise
            pack = measure(path, file)
            self._make_table(pack, file, packing, files)
        sync(file)
        return pack

    def _adopt(self, pack: Output, file: Path, packing: Packing) -> Output:
        if hash_file(file) != pack.hash:
            raise DamagedFile.of(self._layout.out, pack)
        with self._files(packing.members) as files:
            try:
                self._make_table(pack, file, packing, files)
            except Exception:
                self._require_sound(files)
                raise
        return pack

    @contextmanager
    def _files(self, members: Sequence[Output]) -> Iterator[Mapping[Output, Path]]:
        folder, files = Path(mkdtemp(dir=self._staging)), dict[Output, Path]()
        for number, member in enumerate(members):
            if self._packs.holds(member):
                files[member] = folder / f"{number}{Path(member.path).suffix}"
                self._packs.copy_out(member, files[member])
            else:
                files[member] = self._layout.out / member.path
        yield files
        shutil.rmtree(folder)

    def _make_table(self, pack: Output, file: Path, packing: Packing, files: Mapping[Output, Path]) -> None:
        # An earlier pack with the same bytes may hold other files, which differ only outside it.
        table = dict(read_table(self._layout, pack))
        for member, matches in packing.locate(files, file):
            pieces = _pieces(files[member], matches)
            if assemble(file, pieces) == member.hash:
                table[member.hash] = pieces
            else:  # It keeps its own file.
                self._require_sound({member: files[member]})
        if table:
            write_table(self._layout, pack, table)
            self._holds[pack.hash] = sorted(table)

    def _require_sound(self, files: Mapping[Output, Path]) -> None:
        for member, file in files.items():
            if hash_file(file) != member.hash:
                raise DamagedFile.of(self._layout.out, member)


def _pieces(path: Path, matches: Sequence[Match]) -> list[Piece]:
    pieces: list[Piece] = []
    with open(path, "rb") as file:
        for match in matches:
            pieces += [file.read(match.in_file - file.tell()), (match.in_pack, match.size)]
            file.seek(match.in_file + match.size)
        pieces.append(file.read())
    return [piece for piece in pieces if piece]
