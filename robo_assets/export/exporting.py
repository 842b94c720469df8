"""Makes the folder, whole or not at all."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq
from pydantic_core import to_jsonable_python

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import RunFailed, UsageError, environment_errors, first_few
from robo_assets.engine.files import printable, sync, sync_all
from robo_assets.engine.maintenance.snapshots.store import Snapshot
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.state.locks import Lock
from robo_assets.export.card import UNKNOWN, render_card
from robo_assets.export.ctrl_world import export_ctrl_world
from robo_assets.export.edits import edits_of
from robo_assets.export.job import Contents, ExportJob
from robo_assets.export.lerobot import export_lerobot
from robo_assets.export.privacy import Screen
from robo_assets.export.rlds import export_rlds
from robo_assets.export.sources import CARD, SourceDataset, licence_ids, sources_of

_FORMATS: dict[str, Callable[[ExportJob], Contents]] = {
    "lerobot": export_lerobot,
    "lerobot_v21": export_lerobot,
    "rlds": export_rlds,
    "ctrl_world": export_ctrl_world,
}


@dataclass(frozen=True)
class Wanted:
    split: str = "train"
    licence: str | None = None
    keep: Sequence[str] = ()
    """Fields that go out although they may be private."""


@dataclass(frozen=True)
class Exported:
    path: str
    id: str
    """The snapshot's."""
    split: str
    format: str
    episodes: int
    files: int
    bytes: int
    licences: list[str]
    sources: list[SourceDataset]
    left_out: list[str]
    """The fields that may be private."""


@environment_errors()
def export(dataset: AnyDataset, snapshot: Snapshot, folder: Path, wanted: Wanted, progress: Progress) -> Exported:
    write = _format_of(snapshot)
    given = licence_ids([wanted.licence or ""])
    if wanted.licence is not None and not given and wanted.licence != UNKNOWN:
        raise UsageError(f"--license is {wanted.licence!r}; wanted a licence's id, such as apache-2.0 or cc-by-4.0")
    if not snapshot.record.splits.get(wanted.split):
        splits = ", ".join(name for name, count in snapshot.record.splits.items() if count)
        advice = f"Give --split one of: {splits}" if splits else "Run `build`, and take a new snapshot"
        raise UsageError(f"the snapshot {snapshot.name} has no episodes in the split {wanted.split!r}. {advice}")
    with _staged(folder) as (target, scratch):
        job = ExportJob(snapshot, wanted.split, [], target, scratch, Screen(wanted.keep), progress)
        job.episodes = _manifest_rows(job)
        contents = write(job)
        sources = sources_of(job, dataset.settings)
        stated = sorted({name for source in sources for name in source.licences or [UNKNOWN]})
        licences = stated if wanted.licence is None else given or [UNKNOWN]
        card = render_card(printable(folder.name), job, contents, sources, edits_of(job, _defaults(dataset)), licences)
        job.output(CARD).write_text(card, encoding="utf-8")
        files = [path for path in target.rglob("*") if path.is_file()]
        size = sum(path.stat().st_size for path in files)
        sync_all(list(map(str, files)))
    return Exported(
        path=str(folder),
        id=snapshot.record.id,
        split=wanted.split,
        format=contents.format,
        episodes=len(job.episodes),
        files=len(files),
        bytes=size,
        licences=licences,
        sources=sources,
        left_out=job.screen.left_out(),
    )


def require_free(folder: Path, guarded: Mapping[str, Path]) -> None:
    """It may lie in none of `guarded`, which go by what they are to the user."""
    for what, other in guarded.items():
        if folder.resolve().is_relative_to(other.resolve()):
            raise UsageError(f"{folder} lies inside {what}; choose a folder outside it")
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{folder} exists and is not a folder; choose another name")
    names = sorted(os.listdir(folder)) if folder.is_dir() else []
    if names:
        raise UsageError(f"{folder} already holds {first_few(names, 3)}; choose a new or empty folder")
    if os.path.ismount(folder.resolve()) or folder.resolve() == Path.cwd():
        raise UsageError(f"{folder} is a mount point or the working directory; choose a new folder inside it")


def _format_of(snapshot: Snapshot) -> Callable[[ExportJob], Contents]:
    record = snapshot.record
    output = {"episodes": record.settings.get("output"), "droid": "ctrl_world"}.get(record.kind)
    if output not in _FORMATS:
        raise UsageError(
            f"`export` makes LeRobot, RLDS and Ctrl-World datasets, and {snapshot.name} is of the kind {record.kind}.\n"
            f"To hand over the whole snapshot, with all its splits and local paths, run `push {snapshot.name} URL`"
        )
    return _FORMATS[output]


def _manifest_rows(job: ExportJob) -> list[dict[str, Any]]:
    rows = []
    for path in job.files:
        if path.startswith("manifest/"):
            table = pq.read_table(job.source(path), filters=[("split", "=", job.split)])
            wanted = {"id", "frames", "instruction", "input", "annotation"}.intersection(table.column_names)
            rows += table.select(sorted(wanted)).to_pylist()
    return rows


def _defaults(dataset: AnyDataset) -> dict[str, Any]:
    fields = dataset.settings_model.model_fields.items()
    return {name: to_jsonable_python(field.default) for name, field in fields if not field.is_required()}


@contextmanager
def _staged(folder: Path) -> Iterator[tuple[Path, Path]]:
    """Yields a folder that becomes `folder`, and one for working files. What a killed export left is cleared."""
    folder = folder.resolve()
    staging = folder.with_name(f".{folder.name}.unfinished")
    lock, target, scratch = Lock(staging / "lock"), staging / "files", staging / "scratch"
    if not lock.try_acquire():
        raise RunFailed(f"another export is writing {folder}; let it end")
    try:
        for each in (target, scratch):
            shutil.rmtree(each, ignore_errors=True)
            each.mkdir()
        yield target, scratch
        target.rename(folder)
        sync(folder.parent)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
        lock.release()
