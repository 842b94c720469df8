"""What RDT's loader asks of an episode file. It drops, or raises on, one that breaks any of these rules."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from robo_assets.engine.errors import BadInput, counted
from robo_assets.formats.tfrecord import Value, read_records

MIN_STEPS = 2
JOINT_WIDTHS = (6, 7)
OPTIONAL_WIDTHS = {"gripper": 3, "tcp": 7, "tcp_base": 7}


def read_steps(path: Path) -> Iterator[dict[str, Value]]:
    """The steps of an episode file. `BadInput`, at the latest after the last one, unless RDT would load them all."""
    flags: list[Value] = []
    for step in read_records(path):
        fault = _fault(step)
        if fault:
            raise BadInput(f"{path}, record {len(flags)}: {fault}")
        flags.append(step["terminate_episode"])
        yield step
    if len(flags) < MIN_STEPS:
        raise BadInput(f"{path} has {counted(len(flags), 'records')}; wanted at least {MIN_STEPS}")
    if flags != [0] * (len(flags) - 1) + [1]:
        raise BadInput(f"{path}: wanted terminate_episode to be 1 in the last record and in no other")


def _fault(step: dict[str, Value]) -> str | None:
    for name, kind in {"joint": np.ndarray, "image": bytes, "instruction": bytes, "terminate_episode": int}.items():
        if not isinstance(step.get(name), kind):
            return f"{name} is missing or of the wrong type"
    for name, widths in [("joint", JOINT_WIDTHS), *((name, (width,)) for name, width in OPTIONAL_WIDTHS.items())]:
        if name in step and np.size(step[name]) not in widths:
            return f"{name} has {np.size(step[name])} values; wanted {' or '.join(map(str, widths))}"
    image = step["image"]
    if not (isinstance(image, bytes) and image.startswith(b"\xff\xd8") and image.endswith(b"\xff\xd9")):
        return "image is not a whole JPEG"
    return None
