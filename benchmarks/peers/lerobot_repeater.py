"""`lerobot_repeater.py ROOT TIMES OUT` makes a dataset of ROOT's episodes TIMES over, with LeRobot's own merging."""

import sys
from pathlib import Path

from lerobot.datasets.aggregate import aggregate_datasets

# It rewrites a video for each dataset that it appends, so a few at a time is far quicker.
AT_A_TIME = 5


def repeat(root, times, out):
    if times > AT_A_TIME and times % AT_A_TIME == 0:
        fewer = out.with_name(f"{out.name}-fewer")
        repeat(root, times // AT_A_TIME, fewer)
        root, times = fewer, AT_A_TIME
    aggregate_datasets(["a/b"] * times, "a/b", [root] * times, out)


if __name__ == "__main__":
    repeat(Path(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
