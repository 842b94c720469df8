"""Working files as tests want to see them, wherever they lie."""

import shutil
from pathlib import Path

from robo_assets.engine.state.layout import Layout
from robo_assets.engine.state.ledger import Ledger, all_recorded
from robo_assets.engine.state.packs import Packs, unpacked


def packed_hashes(out):
    """Of the files that can be copied out of packs."""
    packs = Packs(Layout(Path(out)))
    return {digest for pack in packs.all if packs.is_sound(pack) for digest in pack.holds}


def unpack_into(out, folder):
    """Gives each packed file a file of its own under `folder`, and returns that."""
    layout, hashes = Layout(Path(out)), packed_hashes(out)
    for step, partition in all_recorded(layout) if hashes else ():
        ledger = Ledger(layout, step, partition)
        for built in filter(None, map(ledger.built, ledger.entries)):
            with unpacked(built) as files:
                for path in (path for path, digest in built.hashes().items() if digest in hashes):
                    (folder / path).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(files.out / path, folder / path)
    return folder


def disk_bytes(folder):
    """Hard links count once."""
    statuses = (path.stat() for path in Path(folder).rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in statuses}.values())
