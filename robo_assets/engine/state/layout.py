"""Where the engine keeps its own files under a dataset's `out` folder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import broken_link, list_folder
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.state.receipts import Output

STATE_FOLDER = ".robo_assets"
CARD_FILE = "dataset_card.html"
SNAPSHOT_RECORD = f"{STATE_FOLDER}/snapshot.json"
SNAPSHOT_FILES = f"{STATE_FOLDER}/files.jsonl"
_LONGEST_NAME = 200


def file_name(key: str) -> str:
    """Any key as one safe file name."""
    name = quote(key, safe="")
    if not name or name.startswith("."):
        name = "%2E" + name[1:] if name else "%"
    return name if len(name) <= _LONGEST_NAME else f"{name[:150]}-{hash_bytes(name.encode())}"


def is_working_file(path: str) -> bool:
    """A step's output from which the trainer's files are put together, and which no trainer reads."""
    return path.startswith(".") and not path.startswith(STATE_FOLDER)


@dataclass(frozen=True)
class Layout:
    out: Path
    kind: str | None = None
    """Whose ledgers are expected. None opens any."""

    @classmethod
    def around(cls, file: Path) -> tuple[Self, str]:
        """That of the `out` in which a file lies, and the file's path from there."""
        for path in (Path(os.path.abspath(file)), file.resolve()):
            for out in path.parents:
                if cls(out).ledgers.is_dir():
                    return cls(out), path.relative_to(out).as_posix()
        raise UsageError(
            f"{file} is not in a folder that robo_assets has built: no folder above it holds {STATE_FOLDER}"
        )

    @property
    def state(self) -> Path:
        return self.out / STATE_FOLDER

    @property
    def manifest(self) -> Path:
        return self.out / "manifest"

    @property
    def cache(self) -> Path:
        return self.state / "cache"

    @property
    def ledgers(self) -> Path:
        return self.state / "ledger"

    @property
    def staging(self) -> Path:
        return self.state / "staging"

    @property
    def locks(self) -> Path:
        return self.state / "locks"

    @property
    def retired(self) -> Path:
        return self.state / "retired"

    @property
    def pack_tables(self) -> Path:
        return self.state / "packs"

    @property
    def unsettled(self) -> Path:
        """It exists from before packs are published until the files that they hold are deleted."""
        return self.state / "unsettled"

    @property
    def origin(self) -> Path:
        return self.state / "origin.json"

    @property
    def settings(self) -> Path:
        return self.state / "settings.json"

    @property
    def is_snapshot(self) -> bool:
        return os.path.isfile(self.out / SNAPSHOT_RECORD)

    def require_reachable(self, relative: str | None = None) -> None:
        """Outputs on a disk that is unplugged must not be built again. With no path, it looks at the top folders."""
        for path in (
            [f"{self.out}/{relative}"]
            if relative
            else [str(self.out), *(entry.path for entry in list_folder(self.out))]
        ):
            link = broken_link(path)
            if link:
                raise UsageError(f"{link} is a link that leads nowhere; mount its disk, or else remove the link")

    def ledger(self, step: str, partition: str) -> Path:
        return self.ledgers / step / f"{file_name(partition)}.jsonl"

    def pack_table(self, pack: Output) -> Path:
        return self.pack_tables / file_name(pack.hash)

    def retired_copy(self, output: Output) -> Path:
        # The hash goes last, so that a trainer's `**/*.tfrecord` cannot match and versions do not collide.
        return self.retired / f"{output.path}.{file_name(output.hash)[:16]}"
