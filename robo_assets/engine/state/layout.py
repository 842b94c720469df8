"""Where the engine keeps its own files under a dataset's `out` folder."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.state.receipts import Output

STATE_FOLDER = ".robo_assets"
_LONGEST_NAME = 200


def file_name(key: str) -> str:
    """Any key as one safe file name."""
    name = quote(key, safe="")
    if not name or name.startswith("."):
        name = "%2E" + name[1:] if name else "%"
    return name if len(name) <= _LONGEST_NAME else f"{name[:150]}-{hash_bytes(name.encode())}"


@dataclass(frozen=True)
class Layout:
    out: Path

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

    def ledger(self, step: str, partition: str) -> Path:
        return self.ledgers / step / f"{file_name(partition)}.jsonl"

    def retired_copy(self, output: Output) -> Path:
        # The hash goes last, so that a trainer's `**/*.tfrecord` cannot match and versions do not collide.
        return self.retired / f"{output.path}.{file_name(output.hash)[:16]}"
