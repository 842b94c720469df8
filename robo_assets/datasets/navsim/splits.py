"""Splits by log. All splits share one cache, as in NAVSIM, which separates them by log name when it loads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from robo_assets.datasets.navsim.navsim_yaml import MAX_MIB, read_fields
from robo_assets.datasets.navsim.settings import CACHE, NavsimSettings
from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import within_size
from robo_assets.engine.split_rule import SPLITS
from robo_assets.engine.splitter import MANIFEST_COLUMNS, SplitRun, Splitter
from robo_assets.engine.step import Built, Column

LOG_SPLIT_FILE = "log_split.yaml"
_KEYS = {f"{split}_logs": split for split in SPLITS}


class LogSplitter(Splitter):
    description = f"A manifest row per token, split by log, and `{LOG_SPLIT_FILE}` for NAVSIM's trainer."
    version = 1
    imports = {LOG_SPLIT_FILE: "split_file"}

    def __init__(self, settings: NavsimSettings) -> None:
        self._settings = settings

    def reads(self) -> Sequence[Path]:
        return [within_size(self._settings.split_file, MAX_MIB)] if self._settings.split_file else []

    def follows_seed(self) -> bool:
        return not self.reads()

    def wanted(self) -> Sequence[str]:
        if not self._settings.split_file:
            return self._settings.wanted_splits()
        # NAVSIM's one file covers every download, but the test logs come apart from the others.
        in_download = {"trainval": ("train", "val"), "test": ("test",)}.get(self._settings.data_split, SPLITS)
        listed = set(self._imported().values()).intersection(in_download).union(self._settings.listed_groups.values())
        return [split for split in SPLITS if split in listed]

    def columns(self) -> Sequence[Column]:
        return (
            *MANIFEST_COLUMNS,
            Column("builders", "string", "The builders whose files the token has, joined by commas."),
            Column("city", "string", "The map that the token lies on."),
            Column("speed_mps", "double", "The ego vehicle's speed, in metres a second."),
        )

    def write(self, run: SplitRun) -> None:
        import pyarrow as pa

        schema = pa.schema([(column.name, pa.type_for_alias(column.type)) for column in self.columns()])
        listed = self._imported() | self._settings.listed_groups
        logs: dict[str, list[str]] = {split: [] for split in SPLITS}
        for log in run.partitions:
            split = listed.get(log) or self._settings.split_of(log)
            tokens = [steps[CACHE] for steps in run.built(log)]
            rows = [{"split": split, "group": log, **_described(token)} for token in tokens]
            if rows:
                logs[split].append(log)
                run.add(pa.Table.from_pylist(rows, schema))
        unlisted = sorted(log for group in logs.values() for log in group if log not in listed)
        if unlisted and self._settings.split_file:
            run.note(
                f"{self._settings.split_file.name} does not list {len(unlisted):,} of the logs, such as {unlisted[0]}; "
                "they were split by val_share and test_share"
            )
        text = yaml.safe_dump({key: logs[split] for key, split in _KEYS.items()}, sort_keys=False)
        run.output(LOG_SPLIT_FILE).write_text(text, encoding="utf-8")

    def _imported(self) -> dict[str, str]:
        path = self._settings.split_file
        if path is None:
            return {}
        splits: dict[str, str] = {}
        for key, (line, logs) in read_fields(path).items():
            if key not in _KEYS or isinstance(logs, str):
                raise UsageError(f"{path}, line {line}: found {key}; wanted lists named {', '.join(_KEYS)}")
            for log in logs or ():
                if splits.setdefault(log, _KEYS[key]) != _KEYS[key]:
                    raise UsageError(f"{path}, line {line}: {key} has {log}, and so has {splits[log]}_logs; keep one")
        return splits


def _described(token: Built) -> dict[str, Any]:
    builders = sorted(token.receipts)
    return {"id": token.id, "builders": ",".join(builders), **token.facts(builders[0])}
