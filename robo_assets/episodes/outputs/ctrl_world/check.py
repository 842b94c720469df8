"""What Ctrl-World's dataset class relies on. It indexes without looking, and repeats a latent that runs short."""

from pathlib import Path

import msgspec

from robo_assets.engine.errors import CheckFailed, UsageError
from robo_assets.episodes.outputs.ctrl_world.annotation import OWN_KEYS, check_aligned
from robo_assets.episodes.outputs.ctrl_world.layout import SAMPLES, annotation_path
from robo_assets.episodes.outputs.ctrl_world.lists import window_count
from robo_assets.episodes.outputs.ctrl_world.stats import STAT_FILE, read_stat

_OPENED_PER_SPLIT = 16


class _Sample(msgspec.Struct, gc=False):
    episode_id: int
    frame_ids: tuple[int]


def check_dataset(out: Path, frame_step: int) -> None:
    lists = {path.name.removesuffix(SAMPLES): _windows(path) for path in out.glob(f"*{SAMPLES}")}
    if "train" not in lists:
        raise CheckFailed(f"{out / 'train'}{SAMPLES} is missing")
    for split, windows in lists.items():
        every = max(1, len(windows) // _OPENED_PER_SPLIT)
        for place, (number, starts) in enumerate(sorted(windows.items())):
            path = out / annotation_path(split, number)
            if not path.is_file():
                raise CheckFailed(f"{split}{SAMPLES} lists episode {number}, and {path} is missing")
            if place % every == 0:
                _check_episode(out, path, starts, frame_step, bool(lists["train"]))


def _windows(path: Path) -> dict[int, int]:
    """By episode, a bit for each start. A line at a time, since there may be millions."""
    decode, windows = msgspec.json.Decoder(_Sample).decode, dict[int, int]()
    with open(path, "rb") as file:
        for number, line in enumerate(file, 1):
            try:
                text = line.strip(b"[],\r\n")
                if text:
                    sample = decode(text)
                    windows[sample.episode_id] = windows.get(sample.episode_id, 0) | 1 << sample.frame_ids[0]
            except (ValueError, OverflowError, msgspec.DecodeError) as error:
                raise CheckFailed(f"{path}, line {number}: {error}") from None
    return windows


def _check_episode(out: Path, path: Path, starts: int, frame_step: int, has_stat: bool) -> None:
    found = check_aligned(out, path, frame_step)
    wanted = window_count(found.video_length)
    if starts != (1 << wanted) - 1:
        raise CheckFailed(f"{path} has windows at frames 0 to {wanted - 1}, and its split's list has others")
    for key, values in msgspec.json.decode(path.read_bytes()).items():
        if key not in OWN_KEYS and len(values) != found.raw_length:
            raise CheckFailed(f"{path} has {len(values)} rows of {key}; wanted raw_length, {found.raw_length}")
    try:
        if has_stat:
            read_stat(out / STAT_FILE, len(found.states[0]))
    except UsageError as error:
        raise CheckFailed(str(error)) from None
