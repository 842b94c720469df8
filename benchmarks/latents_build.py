"""The whole `latents` step on a GPU: AV1 decoding, the VAE, hashing and publishing, through the engine.

`python -m benchmarks.latents_build [EPISODES]`. The architecture is SVD's, with seeded weights.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.droid import LENGTHS, STEP, write_scenes, write_tree
from benchmarks.latents import SVD
from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.crew import Workers
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets_tests import support


class Stopwatch(Progress):
    """Watches the GPU from the first finished episode on, which sets loading and compiling aside."""

    def __init__(self) -> None:
        self.moments: list[float] = []
        self.monitor: subprocess.Popen[str] | None = None

    def advance(self, step: str, items: int) -> None:
        if step == "latents" and items:
            query = ["nvidia-smi", "--query-gpu=utilization.gpu", "--format=csv,noheader,nounits", "--loop-ms=200"]
            self.monitor = self.monitor or subprocess.Popen(query, stdout=subprocess.PIPE, text=True)
            self.moments += [time.monotonic()] * items
        elif step == "annotations" and self.monitor:
            self.monitor.terminate()


def main(episodes: int = 160) -> None:
    with tempfile.TemporaryDirectory() as name, Workers(Compute()) as workers:
        folder = Path(name)
        seeded_autoencoder(SVD, seed=0).save_pretrained(folder / "vae")
        write_tree(folder / "raw", episodes, write_scenes(folder))
        for compile in (False, True):
            paths = {"raw": folder / "raw", "out": folder / f"out-{compile}", "vae": str(folder / "vae")}
            dataset = DroidDataset("droid", DroidSettings(kind="droid", precision="float16", compile=compile, **paths))
            watch = Stopwatch()
            steps = support.build(dataset, workers=workers, progress=watch).steps
            # The long episodes go first, so the middle of the second half is all short ones at full speed.
            first, last = episodes * 5 // 8, episodes * 7 // 8
            rate = (last - first) * 3 * (min(LENGTHS) // STEP) / (watch.moments[last] - watch.moments[first])
            busy = statistics.mean(map(int, watch.monitor.communicate()[0].split()))
            frames, seconds = steps["latents"].counts["frames"], steps["latents"].seconds
            print(f"float16, compile={compile}: {frames:,} frames in {seconds:.0f} s with start-up; ", end="")
            print(f"{rate:,.0f} frames/s once running; GPU busy {busy:.0f}%")
            print(f"  videos: {episodes / steps['videos'].seconds:.1f} episodes/s")
            [inspection] = support.inspect(dataset, "latents").values()
            print("  checks:", *inspection.checks.values(), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
