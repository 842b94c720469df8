"""Which files are a split's shards. `dataset_info.json` and the folder do not always agree."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.files import list_folder, printable
from robo_assets.formats.tfds import INFO, Split, TfdsInfo

_SHARD = re.compile(r"(?P<name>.+)-(?P<split>[^-]+)\.tfrecord-(?P<number>\d{1,7})(?:-of-(?P<total>\d{1,7}))?", re.ASCII)


@dataclass(frozen=True)
class RldsShard:
    number: int
    file: str
    listed: int = 0
    """How many records it should have, if that is known."""


@dataclass
class Shards:
    by_split: dict[str, list[RldsShard]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def find_shards(root: Path, info: TfdsInfo) -> Shards:
    """Those that `dataset_info.json` names. If it names none that is there, the split's files in the folder."""
    present = [entry.name for entry in list_folder(root) if ".tfrecord" in entry.name]
    found = Shards()
    for split in info.splits:
        named = [
            RldsShard(number, info.shard(split, number), count) for number, count in enumerate(split.shard_lengths)
        ]
        if not any((root / shard.file).exists() for shard in named):
            named = _in_folder(split, present, found.warnings) or named
        if named:
            found.by_split[split.name] = named
    files = [shard.file for shards in found.by_split.values() for shard in shards]
    missing = [file for file in files if not (root / file).exists()]
    if missing:
        found.warnings.append(f"{INFO} lists {counted(len(files), 'shards')}; missing are {first_few(missing)}")
    strays = sorted(map(printable, set(present).difference(files)))
    if strays:
        found.warnings.append(f"Passed over, as TFDS does, since {INFO} does not list them: {first_few(strays)}")
    return found


def _in_folder(split: Split, present: list[str], warnings: list[str]) -> list[RldsShard]:
    """A builder names shards before it knows that some will be empty, and people rename datasets."""
    series: dict[tuple[str, str | None], dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_SHARD.fullmatch, present)):
        if match["split"] == split.name and printable(match[0]) == match[0]:
            series[match["name"], match["total"]][int(match["number"])] = match[0]
    if not series:
        return []
    lengths = split.shard_lengths
    (_, total), files = max(series.items(), key=lambda each: (len(each[1]) == len(lengths), len(each[1])))
    counts: dict[int, int] = {}
    if len(files) == len(lengths):
        counts = dict(zip(sorted(files), lengths, strict=True))
    elif int(total or 0) == len(lengths):
        counts = dict(enumerate(lengths))
    absent = f"; {len(lengths) - len(files):,} are missing" if len(files) < len(lengths) else ""
    warnings.append(
        f"{INFO} lists {counted(len(lengths), 'shards')} of {split.name}, under names that no file has. "
        f"The {len(files):,} in the folder are read, such as {files[min(files)]}{absent}"
    )
    return [RldsShard(number, file, counts.get(number, 0)) for number, file in sorted(files.items())]
