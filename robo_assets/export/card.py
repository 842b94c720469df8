"""An export's README.md, with the front matter that the hub reads and that LeRobot's own datasets have."""

import html
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import yaml

from robo_assets.engine.errors import counted
from robo_assets.export.job import Contents, ExportJob
from robo_assets.export.sources import SourceDataset
from robo_assets.pages.card.units import duration

UNKNOWN = "unknown"
PROVENANCE = "robo_assets"
"""The key in the front matter that says which snapshot and split it is."""
_MOST_ROWS = 20
_SIZES = ("n<1K", "1K<n<10K", "10K<n<100K", "100K<n<1M", "1M<n<10M", "10M<n<100M", "100M<n<1B", "1B<n<10B")
# The hub refuses a card whose `license` is not on its list. Any other goes by `license_name`.
_ON_THE_HUB = re.compile(
    r"apache-2\.0|mit|isc|unlicense|mpl-2\.0|bsd(-[23]-clause)?|[al]?gpl-3\.0|gpl-2\.0|lgpl-2\.1|cc|cc0-1\.0"
    r"|cc-by(-sa|-nc|-nd|-nc-sa|-nc-nd)?-4\.0|cc-by(-sa|-nc|-nc-sa|-nc-nd)?-3\.0|cc-by(-nc|-nc-sa)?-2\.0"
    r"|odc-by|odbl|pddl|cdla-(sharing-1|permissive-[12])\.0|openrail|other|unknown"
)
# All that could start markup, a link or a formula. An underscore inside a word cannot.
_MARKUP = re.compile(r"[\\`*\[\]|#~${}]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|@")


def render_card(
    title: str,
    job: ExportJob,
    contents: Contents,
    sources: Sequence[SourceDataset],
    edits: Sequence[str],
    licences: Sequence[str],
) -> str:
    record, frames = job.snapshot.record, sum(episode["frames"] for episode in job.episodes)
    tasks = Counter(episode["instruction"] for episode in job.episodes if episode["instruction"].strip())
    facts = {
        "episodes": f"{len(job.episodes):,}",
        "frames": f"{frames:,}",
        "frames a second": contents.fps and f"{contents.fps:g}",
        "length": contents.fps and _length(frames / contents.fps),
        "robot": contents.robot,
    }
    listed = [
        (source.name or f"source {number}", f"{source.episodes:,}", ", ".join(source.licences) or "not stated")
        for number, source in enumerate(sources, 1)
    ]
    features = [(name, kind, " x ".join(map(str, shape))) for name, (kind, shape) in contents.features.items()]
    is_publishers_own = UNKNOWN not in licences and not all(source.licences for source in sources)
    blocks = [
        f"---\n{yaml.safe_dump(_front_matter(title, job, contents, frames, licences), sort_keys=False)}---",
        f"# {text(title)}",
        f"A robot dataset of {counted(len(job.episodes), 'episodes')} in the {contents.format} format.",
        contents.usage and f"```python\n{contents.usage}\n```",
        "## Contents",
        _table(("property", "value"), ((name, str(value)) for name, value in facts.items() if value)),
        features and _table(("feature", "type", "shape"), features),
        *(f"The values of {text(name)} are {text(', '.join(names))}." for name, names in contents.names.items()),
        "## Tasks",
        not tasks and "The episodes have no instructions.",
        tasks and _table(("task", "episodes"), ((task, f"{count:,}") for task, count in tasks.most_common(_MOST_ROWS))),
        len(tasks) > _MOST_ROWS and f"There are {counted(len(tasks) - _MOST_ROWS, 'other tasks')}.",
        "## Sources",
        _table(("source", "episodes", "licence"), listed),
        "## Edits",
        "\n".join(f"- {text(line)}" for line in edits) or "The recordings were converted without edits.",
        "## Licence",
        "No licence has been stated." if list(licences) == [UNKNOWN] else f"{text(', '.join(licences))}.",
        is_publishers_own and "That is the publisher's statement. Not every source states a licence of its own.",
        "## Provenance",
        f"This is the `{job.split}` split of the snapshot `{record.id}`, made with robo_assets {text(record.release)}."
        + (" The snapshot was taken before the whole dataset was built." if record.lacks else ""),
    ]
    return "\n\n".join(str(block) for block in blocks if block) + "\n"


def _length(seconds: float) -> str:
    return duration(seconds) if seconds >= 10 else f"{seconds:.1f} seconds"


def text(words: str) -> str:
    """Users' text as one line of Markdown that shows it as it is."""
    line = " ".join("".join(letter if letter.isprintable() else " " for letter in words).split())
    return html.escape(_MARKUP.sub(r"\\\g<0>", line), quote=False)


def _table(heading: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [heading, ["---"] * len(heading), *(list(map(text, row)) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _front_matter(
    title: str, job: ExportJob, contents: Contents, frames: int, licences: Sequence[str]
) -> dict[str, Any]:
    own = [name for name in licences if not _ON_THE_HUB.fullmatch(name)]
    ids = list(dict.fromkeys("other" if name in own else name for name in licences))
    values: dict[str, Any] = {"pretty_name": " ".join(title.split()), "license": ids[0] if len(ids) == 1 else ids}
    if own:
        values["license_name"] = "-and-".join(own)
    size = _SIZES[min(max(0, len(str(frames)) - 3), len(_SIZES) - 1)]
    values |= {"task_categories": ["robotics"], "tags": contents.tags, "size_categories": [size]}
    if contents.data_files:
        values["configs"] = [{"config_name": "default", "data_files": contents.data_files}]
    return values | {PROVENANCE: {"snapshot": job.snapshot.record.id, "split": job.split}}
