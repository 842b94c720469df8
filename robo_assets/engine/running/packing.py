"""Writes a splitter's packs, several at once, and proves of each working file that it can be had back from its pack."""

import shutil
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp
from typing import Self

from msgspec.structs import replace

from robo_assets.engine.files import link_or_copy, sync, sync_all
from robo_assets.engine.hashing import hash_file
from robo_assets.engine.running.split_files import KEY
from robo_assets.engine.splitter import SPLITS_STEP, Match, Packing
from robo_assets.engine.state.ledger import Ledger
from robo_assets.engine.state.packs import DamagedFile, Packs, Piece, assemble, read_table, write_table
from robo_assets.engine.state.publisher import measure, move_file, remove_empty_folders
from robo_assets.engine.state.receipts import Entry, Output, Receipt
from robo_assets.engine.step import WHOLE

# Copying, hashing and waiting for the disk all release the GIL. No more packs than this wait, with their rows.
_THREADS = 4


@dataclass(frozen=True)
class _Job:
    pack: Future[Output]
    key: str
    file: Path
    members: Sequence[Output]


class Packer:
    """For the holder of the splits' lock, whose `ledger` it is given."""

    def __init__(self, ledger: Ledger, staging: Path) -> None:
        self._ledger, self._layout, self._staging = ledger, ledger.layout, staging
        self._packs = Packs(ledger.layout)
        self._holds = {pack.output.hash: list(pack.holds) for pack in self._packs.all}
        retired = (receipt for entry in ledger.entries.values() for receipt in entry.retired)
        sound = (receipt for receipt in retired if receipt.holds and not receipt.damaged)
        self._unpublished = {receipt.values.get(KEY): receipt.outputs[0] for receipt in sound}
        self._merging = threading.Lock()
        self._threads = ThreadPoolExecutor(_THREADS)
        self._results: dict[str, Future[Output]] = {}
        self._running: deque[_Job] = deque()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def write(self, path: str, key: str, file: Path, packing: Packing) -> None:
        earlier = self._unpublished.get(key)
        if earlier and self._layout.retired_copy(earlier).exists():
            pack = self._threads.submit(self._resume, earlier, path, file)
        else:
            pack = self._threads.submit(self._write, path, file, packing)
        self._results[path] = pack
        self._running.append(_Job(pack, key, file, packing.members))
        if len(self._running) > _THREADS:
            self._free_members(self._running.popleft())

    def reuse(self, pack: Output, file: Path, packing: Packing) -> None:
        """One that an earlier release wrote has no table yet."""
        if {member.hash for member in packing.members}.difference(self._holds.get(pack.hash, ())):
            self._results[pack.path] = self._threads.submit(self._adopt, pack, file, packing)

    def has_table(self, pack: Output) -> bool:
        return pack.hash in self._holds

    def result(self, path: str) -> Output | None:
        """Waits for a pack. None for any other file."""
        return self._results[path].result() if path in self._results else None

    def completed(self, receipt: Receipt) -> Receipt:
        """With what its file holds. Being costly, a pack that is replaced is retired, until its files are safe."""
        holds = self._holds.get(receipt.outputs[0].hash)
        return replace(receipt, holds=holds, costly=True) if holds else receipt

    def announce(self) -> None:
        """Before the packs are published, so that the next build settles them if this one is killed."""
        if self._holds:
            self._layout.unsettled.touch()

    def _free_members(self, job: _Job) -> None:
        """Deletes them before the pack is published, so that a first build never needs the disk twice over.

        A link to the pack is retired first. No step replaces a member meanwhile, since that takes the splits' lock.
        """
        layout, pack = self._layout, job.pack.result()
        holds = self._holds.get(pack.hash, [])
        packed = set(holds)
        files = [layout.out / member.path for member in job.members if member.hash in packed]
        if not any(map(Path.exists, files)):
            return
        self.announce()
        entry = self._ledger.entry(f"/{pack.path}")
        receipt = Receipt(WHOLE, SPLITS_STEP, values={KEY: job.key}, outputs=[pack], holds=holds)
        retired = [*(each for each in entry.retired if each.outputs != receipt.outputs), receipt]
        self._ledger.append([Entry(f"/{pack.path}", "unbuilt", retired=retired)], durable=True)
        copy = layout.retired_copy(pack)
        link_or_copy(job.file, self._staging / "finished")
        move_file(self._staging / "finished", copy)
        sync_all([str(copy), str(copy.parent), str(layout.pack_tables)])
        for file in files:
            file.unlink(missing_ok=True)
            remove_empty_folders(file.parent, layout.out)

    def _resume(self, earlier: Output, path: str, file: Path) -> Output:
        """A build that was killed had finished it."""
        link_or_copy(self._layout.retired_copy(earlier), file)
        if hash_file(file) != earlier.hash:
            raise DamagedFile.of(self._layout.out, earlier)
        return replace(earlier, path=path)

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
        table = {}
        for member, matches in packing.locate(files, file):
            pieces = _pieces(files[member], matches)
            if assemble(file, pieces) == member.hash:
                table[member.hash] = pieces
            else:  # It keeps its own file.
                self._require_sound({member: files[member]})
        if not table:
            return
        # Another pack with the same bytes may hold other files, which differ only outside it.
        with self._merging:
            table = read_table(self._layout, pack) | table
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
