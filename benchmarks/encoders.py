"""How full the `latents` step keeps its device, with SVD's and Wan 2.2's encoders at full width and seeded weights.

The targets are for an H100. Without a GPU it runs smaller, in float32, and judges nothing.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.droid import write_tree
from benchmarks.droid_footage import footage
from benchmarks.harness import Bench, ratios
from benchmarks.latents import DEVICE, ON_GPU, SVD, make_clip, matrix_product_rate, seconds
from robo_assets.datasets.droid.dataset import DroidDataset
from robo_assets.datasets.droid.sample import write_av1
from robo_assets.datasets.episodes.dataset import EpisodesDataset
from robo_assets.engine.dataset import AnyDataset
from robo_assets.engine.running.progress import Progress
from robo_assets.engine.settings import Compute
from robo_assets.engine.workers.manager import Workers
from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_files import WAN, WAN_STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder
from robo_assets.media.encoders.vae_source import encoder_of
from robo_assets_tests import support

# No decoder runs, so Wan's stays narrow.
WAN_2_2 = WAN_STAND_IN_CONFIG | {"base_dim": 160, "decoder_base_dim": 8, "num_res_blocks": 2}
PRECISION, EPISODES, FRAMES, CLIPS = ("bfloat16", 96, 97, 16) if ON_GPU else ("float32", 8, 5, 2)
SVD_SIZE, WAN_SIZE = ((192, 320), (256, 256)) if ON_GPU else ((96, 160), (128, 128))
STEP = 3


class Stopwatch(Progress):
    def __init__(self) -> None:
        self.moments: list[float] = []

    def advance(self, step: str, items: int) -> None:
        self.moments += [time.monotonic()] * items if step == "latents" else []


def run(bench: Bench) -> None:
    machine = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}; torch {torch.__version__}; {PRECISION}; SVD at {SVD_SIZE} and Wan at {WAN_SIZE}")
    videos = [bench.folder / f"{camera}.mp4" for camera in range(3)]
    for camera, path in enumerate(videos):
        write_av1(path, footage(STEP * FRAMES, camera, seed=0), preset=10)
    write_tree(bench.folder / "raw", EPISODES, {STEP * FRAMES: videos})
    clips = [make_clip(FRAMES, seed) for seed in range(CLIPS)]
    svd(bench, clips)
    wan(bench, clips)


def svd(bench: Bench, clips: list[np.ndarray]) -> None:
    seeded_autoencoder(SVD, 0).save_pretrained(vae := str(bench.folder / "svd"))
    variants = [{"compile": False}, *([{"compile": True}] if ON_GPU else [])]
    rates, best = _rates(bench, "SVD", vae, SVD_SIZE, variants, clips, {})
    flops = encoder_of(vae).flops(SVD_SIZE) / matrix_product_rate(PRECISION)
    _judge(bench, "SVD, of the matrix-product rate", [rate * flops for rate in rates["best"]], 0.6)
    dataset = _dataset(DroidDataset, vae, size=SVD_SIZE, frame_step=STEP, x264_preset="ultrafast", **best)
    _whole_step(bench, "SVD", dataset, rates["best"])


def wan(bench: Bench, clips: list[np.ndarray]) -> None:
    autoencoder = seeded_autoencoder(WAN_2_2, 0, WAN).eval()
    autoencoder.save_pretrained(vae := str(bench.folder / "wan"))
    plain = partial(_plain_wan, torch.nn.Module.to(autoencoder, DEVICE, getattr(torch, PRECISION)))
    found = LatentEncoder(vae, WAN_SIZE, PRECISION).encode(clips[0][:5], None).tensor
    wanted = plain([clips[0][:5]])[0]
    assert (found - wanted).norm() / wanted.norm() < (0.05 if ON_GPU else 1e-4)
    variants = [{"batch_size": 4}, *([{"batch_size": 16}, {"batch_size": 16, "compile": True}] if ON_GPU else [])]
    rates, best = _rates(bench, "Wan", vae, WAN_SIZE, variants, clips, {"plain diffusers": plain})
    _judge(bench, "Wan, times a plain diffusers loop", ratios(rates["best"], rates["plain diffusers"]), 1.5)
    dataset = _dataset(EpisodesDataset, vae, output="lerobot_v21", latent_size=WAN_SIZE, latent_frame_step=STEP, **best)
    _whole_step(bench, "Wan", dataset, rates["best"])


def _plain_wan(autoencoder, clips: list[np.ndarray]) -> list[torch.Tensor]:
    """A clip at a time, with torch's defaults. The seeded model's normalisation changes nothing, and is left out."""
    results = []
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=False):
        for clip in clips:
            frames = torch.from_numpy(clip).to(DEVICE).permute(3, 0, 1, 2) / 127.5 - 1
            frames = torch.nn.functional.interpolate(frames, WAN_SIZE, mode="bilinear").to(autoencoder.dtype)
            results.append(autoencoder.encode(frames[None]).latent_dist.mode()[0].transpose(0, 1).float().cpu())
    return results


def _ours(encoder: LatentEncoder, clips: list[np.ndarray]) -> None:
    with ThreadPoolExecutor(8 if ON_GPU else 2) as threads:
        list(threads.map(partial(encoder.encode, noise_seed=None), clips))


def _rates(
    bench: Bench, model: str, vae: str, size, variants: list[dict], clips, others: dict[str, Callable]
) -> tuple[dict[str, list[float]], dict]:
    """Frames a second without video decoding, and the fastest variant's settings. Its rates are also under "best"."""
    named = {", ".join(f"{key}={value}" for key, value in each.items()): each for each in variants}
    loops = others | {name: partial(_ours, LatentEncoder(vae, size, PRECISION, **at)) for name, at in named.items()}
    for loop in loops.values():
        loop(clips[:1])  # Tunes and compiles.
    timings = bench.in_turn({name: partial(seconds, partial(loop, clips)) for name, loop in loops.items()})
    rates = {name: [CLIPS * FRAMES / each for each in found] for name, found in timings.items()}
    for name, found in rates.items():
        bench.report(f"{model}, {name}", found, "frames/s")
    best = max(named, key=lambda name: np.median(rates[name]))
    return rates | {"best": rates[best]}, named[best]


def _dataset(kind: type[AnyDataset], vae: str, **settings) -> AnyDataset:
    raw = Path(vae).with_name("raw")
    return support.configure(kind, raw, Path(f"{vae}-out"), vae=vae, precision=PRECISION, **settings)


def _whole_step(bench: Bench, model: str, dataset: AnyDataset, own_rates: list[float]) -> None:
    """With AV1 decoding, hashing and publishing. The middle half of the episodes sets loading and draining aside."""
    with Workers(Compute()) as workers:
        watch = Stopwatch()
        # All episodes have the same videos, which would be linked without `force`.
        report = support.build(dataset, workers=workers, progress=watch, force=True).steps["latents"]
    assert report.counts["frames"] == 3 * EPISODES * FRAMES
    rate = report.counts["frames"] / 2 / (watch.moments[EPISODES * 3 // 4 - 1] - watch.moments[EPISODES // 4 - 1])
    bench.report(f"{model}, the whole step", [rate], "frames/s")
    _judge(bench, f"{model}, the whole step, of the encoder's own rate", [rate / own for own in own_rates], 0.9)


def _judge(bench: Bench, name: str, values: list[float], target: float) -> None:
    bench.report(name, values, "", at_least=target if ON_GPU else None)
