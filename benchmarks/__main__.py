"""`python -m benchmarks --reference FOLDER [NAME...]`"""

import argparse
import importlib
import tempfile
from pathlib import Path

from benchmarks.harness import Bench

NAMES = (
    "convert",
    "disk",
    "startup",
    "ros",
    "episode_scale",
    "quality",
    "snapshots",
    "droid",
    "latents",
    "encoders",
    "rh20t",
    "navsim",
    "images",
    "checks",
    "scale",
)


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs robo_assets and its baselines in turn, on a quiet machine.")
    parser.add_argument("names", nargs="*", default=NAMES, help=f"any of {', '.join(NAMES)}; or NAME:FUNCTION")
    parser.add_argument("--reference", type=Path, required=True, help="the folder of the scripts being replaced")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    missed: list[str] = []
    for name in arguments.names:
        print(f"\n== {name}", flush=True)
        module, _, function = name.partition(":")
        with tempfile.TemporaryDirectory(prefix="robo-assets-bench-") as folder:
            bench = Bench(Path(folder), arguments.reference.resolve(), arguments.repeats, missed)
            getattr(importlib.import_module(f"benchmarks.{module}"), function or "run")(bench)
    print("\nMissed:", "; ".join(missed) or "none")


if __name__ == "__main__":
    main()
