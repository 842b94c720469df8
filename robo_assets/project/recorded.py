"""Finds the ledger that an output file belongs to, with no settings file."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from robo_assets.engine.dataset import AnyDataset, Dataset
from robo_assets.engine.errors import RunFailed, UsageError
from robo_assets.engine.settings import DatasetSettings
from robo_assets.engine.state.layout import STATE_FOLDER, Layout

UNKNOWN_RAW = Path("<raw>")


class _Kind(msgspec.Struct):
    kind: str


class _Recorded(Dataset[DatasetSettings, None]):
    """Enough of a dataset to open its ledger."""

    def partitions(self) -> Sequence[str]:
        return ()

    def items(self, partition: str) -> Sequence[Any]:
        return ()

    def steps(self) -> Sequence[Any]:
        return ()

    def splitter(self) -> NoReturn:
        raise UsageError(f"building {self.layout.out} needs its settings")


def owner_of(file: Path) -> tuple[AnyDataset, str]:
    """The dataset in whose `out` the file lies, and the file's path from there."""
    for path in (Path(os.path.abspath(file)), file.resolve()):
        for out in path.parents:
            if kind := _recorded_kind(Layout(out)):
                dataset = type("Recorded", (_Recorded,), {"kind": kind})
                settings = DatasetSettings.model_construct(kind=kind, raw=UNKNOWN_RAW, out=out)
                return dataset(kind, settings), path.relative_to(out).as_posix()
    raise UsageError(f"{file} is not in a folder that robo_assets has built: no folder above it holds {STATE_FOLDER}")


def _recorded_kind(layout: Layout) -> str | None:
    for ledger in layout.ledgers.glob("*/[!.]*.jsonl"):
        with open(ledger, "rb") as stream:
            header = stream.readline()
        try:
            if header.endswith(b"\n"):
                return msgspec.json.decode(header, type=_Kind).kind
        except ValueError as error:
            raise RunFailed(f"{ledger}, line 1 is damaged ({error})") from None
    return None
