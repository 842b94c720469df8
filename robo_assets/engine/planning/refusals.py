"""What a build would destroy or leave wrong in `out`. Each message names the flag that lets it go on."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.planning.last_splits import SUMMARY, built_settings, splits_ledger
from robo_assets.engine.planning.options import Options
from robo_assets.engine.planning.planner import Planner
from robo_assets.engine.splitter import SPLITS_PARTITION, SPLITS_STEP
from robo_assets.engine.state.layout import is_working_file
from robo_assets.engine.state.ledger import Ledger, stamp_of
from robo_assets.engine.state.packs import Packs
from robo_assets.engine.state.receipts import Output


def refusals(planner: Planner, partitions: Sequence[str], options: Options) -> list[str]:
    found = [*another_format(planner.dataset, options), *only_copies(planner, partitions, options)]
    return found if found or options.adopt else list(_foreign_files(planner.dataset))


def another_format(dataset: AnyDataset, options: Options) -> Iterator[str]:
    setting = dataset.format_setting
    if setting is None or options.replace:
        return
    then, now = getattr(built_settings(dataset), setting), getattr(dataset.settings, setting)
    if then != now:
        yield (
            f"{dataset.layout.out} holds this dataset as {then}, and {now} would take its place. "
            "Choose another folder to keep both, or add --replace"
        )


def only_copies(planner: Planner, partitions: Iterable[str], options: Options) -> Iterator[str]:
    """Items whose raw files and working files are both gone live on in the trainer's files alone."""
    dataset, lost = planner.dataset, set[str]()
    for partition in () if options.retire_missing else partitions:
        findings = planner.findings(partition)
        unfit = findings.held & findings.left_out.keys()
        if unfit:
            ledgers = planner.ledgers(partition)
            lost |= {key for key in unfit if lacks_working_files(ledgers, key) and not dataset.unwanted(partition, key)}
    lost = lost and _in_trainers_files(dataset, lost)
    if lost:
        yield (
            f"{dataset.layout.out} holds the only copy of {counted(len(lost), dataset.item_noun)} "
            f"({first_few(sorted(lost), 3)}), whose raw files are gone. Some of their built files are missing or "
            "damaged, so a build would drop them.\n"
            "Bring the raw files back. Or keep them with `snapshot NAME`, and go on without them with --retire-missing"
        )


def lacks_working_files(ledgers: Sequence[Ledger], key: str) -> bool:
    layout, packs = ledgers[0].layout, Packs(ledgers[0].layout)
    outputs = (output for ledger in ledgers for receipt in ledger.entry(key).published for output in receipt.outputs)
    return any(is_working_file(each.path) and not packs.has(each, layout.out / each.path) for each in outputs)


def trainers_files(ledger: Ledger) -> dict[Output, Path]:
    """What the last splits wrote and where it is, in sight or withdrawn."""
    files: dict[Output, Path] = {}
    for entry in ledger.entries.values():
        for receipt in (each for each in entry.retired if not each.is_foreign):
            files |= {output: ledger.layout.retired_copy(output) for output in receipt.outputs}
        for receipt in entry.published:
            files |= {output: ledger.layout.out / output.path for output in receipt.outputs}
    return {output: file for output, file in files.items() if file.exists()}


def stray_files(dataset: AnyDataset) -> set[str]:
    """Those that the trainer would load with ours, and that no build wrote."""
    out, splitter = dataset.layout.out, dataset.splitter()
    found = _matching(out, splitter.sweeps()) - _matching(out, splitter.caches())
    # The ledger is asked second, since a build that is publishing claims its files before they appear.
    entries = splits_ledger(dataset.layout).entries if found else {}
    ours = {path for path, entry in entries.items() if entry.published or entry.claims}
    return {path for path in found - ours if os.path.lexists(out / path)}


def _matching(out: Path, patterns: Sequence[str]) -> set[str]:
    return {path for pattern in patterns for path in glob.iglob(pattern, root_dir=out, recursive=True)}


def _foreign_files(dataset: AnyDataset) -> Iterator[str]:
    strays = sorted(stray_files(dataset))
    if not strays:
        return
    out = dataset.layout.out
    if stamp_of(dataset.layout.ledger(SPLITS_STEP, SPLITS_PARTITION)) is None:
        yield (
            f"{out / strays[0]} belongs to a dataset that no build here has written. "
            "Choose another `out`, or add --adopt to set that dataset aside and build this one in its place"
        )
    else:
        yield (
            f"something else added {counted(len(strays), 'files')} to {out}, which the trainer would load: "
            f"{first_few(strays, 3)}.\n"
            "If they are new recordings, copy the folder into `raw` first. --adopt sets them aside"
        )


def _in_trainers_files(dataset: AnyDataset, items: set[str]) -> set[str]:
    import pyarrow.parquet as pq

    ledger = splits_ledger(dataset.layout)
    files = trainers_files(ledger)
    manifest = [file for output, file in files.items() if output.path.startswith("manifest/")]
    if not manifest or not ledger.built(SUMMARY):
        return items if files else set()
    return items & {key for file in manifest for key in pq.read_table(file, columns=["id"])["id"].to_pylist()}
