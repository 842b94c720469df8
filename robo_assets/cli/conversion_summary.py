"""The few lines with which `convert` ends. What does not fit in them goes to a file."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from robo_assets.cli import terminal
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.errors import counted, first_few
from robo_assets.engine.files import printable, replacing
from robo_assets.engine.planning.reports import DatasetReport
from robo_assets.engine.remote.mirror import with_urls
from robo_assets.engine.state.layout import CARD_FILE, STATE_FOLDER
from robo_assets.episodes.outputs.rlds.names import tfds_name
from robo_assets.episodes.settings import EpisodeSettings

REPORT_FILE = f"{STATE_FOLDER}/report.txt"
_FORMATS = {"lerobot": "LeRobot 3.0", "lerobot_v21": "LeRobot 2.1", "rlds": "RLDS", "ctrl_world": "Ctrl-World"}
_MEDIA = ("videos", "images", "depth", "latents")
# With the lines that are always there, and the one about saved settings, that makes 15.
_MOST_DETAILS = 6
_LONGEST_LINE = 300


@dataclass(frozen=True)
class Line:
    text: str
    style: str = ""


def summarise(dataset: EpisodesDataset, report: DatasetReport, out: str) -> list[Line]:
    """`out` is the folder as the user typed it."""
    left_out = _left_out_count(report)
    failures = [Line(f"failed check: {failure}", "red") for failure in report.failed_checks]
    rejects = [Line(f"  {_episode(each.item)} is rejected: {each.reason}", "red") for each in report.rejects]
    filtered = list(_filtered(report))
    notes = [Line(f"note: {note}") for note in (report.splits.notes if report.splits else ())]
    warnings = [Line(f"warning: {warning}", "yellow") for warning in report.all_warnings]

    opening = list(_made(dataset.settings, report, out))
    if left_out:
        opening.append(Line(f"Left out {counted(left_out, 'episodes')}:"))
    groups = [rejects, filtered, failures, warnings, notes]
    details = [line for group in groups for line in group]
    chosen = _fair_share(groups, _MOST_DETAILS)
    shown = [_shortened(line) for line in details if line in chosen]
    assumed = list(_assumed(dataset, report))

    file = dataset.layout.out / REPORT_FILE
    not_carried = dataset.collection.not_carried().items()
    long_lists = [(reason, names) for reason, names in not_carried if first_few(names, 20) != ", ".join(names)]
    whole_lists = [Line(f"Not carried ({reason}): {', '.join(names)}") for reason, names in long_lists]
    is_written = _write(file, [*opening, *details, *whole_lists, *assumed])
    if shown != details or long_lists:
        where = Path(out, REPORT_FILE) if is_written else terminal.command("status", "--config", out, "--json")
        hidden = len(details) - len(shown)
        shown.append(Line(f"For {counted(hidden, 'more lines') if hidden else 'these lines in full'}, see {where}"))
    return [*opening, *shown, *map(_shortened, assumed), *_next_commands(dataset, report, out)]


def _made(settings: EpisodeSettings, report: DatasetReport, out: str) -> Iterator[Line]:
    if report.splits is None:
        yield Line(f"{out} is not ready for training yet: a `convert` of all steps finishes it.", "bold")
    else:
        sizes = report.splits.sizes
        splits = ", ".join(f"{size:,} {split}" for split, size in sizes.items())
        episodes = counted(sum(sizes.values()), "episodes")
        yield Line(f"{out} has {episodes} in {_FORMATS[settings.output]} format: {splits}.", "bold")
    built = max((step.built for step in report.steps.values()), default=0)
    # Without a camera, a step for pictures has nothing to encode.
    encoded = max((step.built for name, step in report.steps.items() if name in _MEDIA and step.bytes), default=0)
    if built:
        pictures = f"the pictures of {encoded:,}" if encoded else "no pictures"
        work = f"This run processed {counted(built, 'episodes')}, and copied or encoded {pictures}."
    elif report.splits and report.splits.rebuilt:
        work = "Only the trainer's files had to be written again."
    else:
        work = "Nothing had to be built."
    yield Line(f"{work} Its card is {Path(out, CARD_FILE)}" if report.splits else work)


def _episode(episode_id: str) -> str:
    return episode_id if "episode" in episode_id else f"episode {episode_id}"


def _left_out_count(report: DatasetReport) -> int:
    return sum(step.filtered + step.rejected for step in report.steps.values())


def _filtered(report: DatasetReport) -> Iterator[Line]:
    reasons = sum((step.why_filtered for step in report.steps.values()), Counter[str]())
    for reason, count in reasons.most_common():
        yield Line(f"  {counted(count, 'episodes')}: {reason}")


def _fair_share(groups: Sequence[Sequence[Line]], most: int) -> list[Line]:
    """The first of each group, then the second of each, so that a thousand rejects hide no warning."""
    in_turn = (line for lines in zip_longest(*(group[:most] for group in groups)) for line in lines)
    return list(filter(None, in_turn))[:most]


def _shortened(line: Line) -> Line:
    """In the middle, since a message ends with what to do."""
    text = line.text.replace("\n", " ")
    if len(text) > _LONGEST_LINE:
        text = f"{text[: _LONGEST_LINE // 2]} ... {text[-_LONGEST_LINE // 2 :]}"
    return Line(text, line.style)


def _assumed(dataset: EpisodesDataset, report: DatasetReport) -> Iterator[Line]:
    """What follows from the source's format or from a default, and not from the user's settings."""
    settings, schema = dataset.settings, dataset.collection.schema
    given, assumed = settings.model_fields_set, []
    if schema.fps and given.isdisjoint({"fps", "rate"}):
        assumed.append(f"the source's rate of {schema.fps:g} Hz")
    for role, columns in (("state", schema.state), ("action", schema.action)):
        if columns and f"{role}_columns" not in given:
            assumed.append(f"the {role} is {first_few(columns, 3)}")
    if any(transform.label == "next_state" for transform in settings.transforms):
        assumed.append("each action is the next row's state, not a recorded command (`next_state`)")
    swapped = [name for name, view in schema.cameras.items() if view.swap_colours]
    if swapped and "swap_colours" not in given:
        assumed.append(f"red and blue are stored swapped in {first_few(swapped, 3)}")
    if report.splits and list(report.splits.sizes) == ["train"] and "val_share" not in given:
        assumed.append("no validation split (--set val_share=0.1 makes one)")
    if assumed:
        yield Line(f"Assumed: {'; '.join(assumed)}.")


def _next_commands(dataset: EpisodesDataset, report: DatasetReport, out: str) -> Iterator[Line]:
    if report.splits and any(report.splits.sizes.values()):
        yield Line(_how_to_train(dataset, out))
        yield Line(f"To review: {terminal.command('review', '--config', out)}")
        yield Line(f"To freeze this version for `export`: {terminal.command('snapshot', 'v1', '--config', out)}")


def _how_to_train(dataset: EpisodesDataset, out: str) -> str:
    settings, folder = dataset.settings, dataset.layout.out
    if not dataset.collection.outcome.cameras:
        return "It has no camera, which most policies need. Train one that takes only the state, or add a camera."
    if settings.output == "lerobot":
        flags = [f"--dataset.repo_id=local/{dataset.name}", f"--dataset.root={out}", "--policy.type=act"]
        return f"To train: {shlex.join(['lerobot-train', *flags, '--policy.push_to_hub=false'])}"
    if settings.output == "rlds":
        flags = ["--data_root_dir", str(folder), "--dataset_name", tfds_name(dataset.name)]
        return f"To train OpenVLA, once the dataset is registered there: vla-scripts/finetune.py {shlex.join(flags)}"
    if settings.output == "ctrl_world":
        paths = f"dataset_root_path and dataset_meta_info_path to {str(folder.parent)!r}"
        return f"To train Ctrl-World, set {paths}, and dataset_names to {folder.name!r}, in its config.py"
    if settings.vae:
        train = folder / "train" if (folder / "train").is_dir() else folder
        return f"To train LingBot-VA, set its dataset_path to {str(train)!r}"
    if settings.groot:
        flags = ["--dataset-path", str(folder), "--embodiment-tag", "NEW_EMBODIMENT"]
        return f"To train GR00T: gr00t/experiment/launch_finetune.py {shlex.join(flags)}"
    command = f"HF_LEROBOT_HOME={shlex.quote(str(folder.parent))} uv run scripts/train.py CONFIG"
    return f"To train openpi, with repo_id={folder.name!r} in your CONFIG: {command}"


def _write(file: Path, lines: Sequence[Line]) -> bool:
    text = "".join(f"{printable(with_urls(line.text))}\n" for line in lines)
    try:
        with replacing(file) as temporary:
            temporary.write_text(text, encoding="utf-8")
    except OSError:
        return False  # Whoever may only read a dataset can still find it current.
    return True
