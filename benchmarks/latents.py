"""The VAE encoder against the DROID script's loop, on SVD's architecture with seeded weights.

Needs only torch, diffusers and NumPy: `python benchmarks/latents.py`. Decoding is left out on both sides.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from robo_assets.media.encoders.vae_encoder import LatentEncoder
from robo_assets.media.encoders.vae_model import Posterior, seeded_autoencoder

SVD = {
    "down_block_types": ["DownEncoderBlock2D"] * 4,
    "block_out_channels": [128, 256, 512, 512],
    "layers_per_block": 2,
    "latent_channels": 4,
}
SOURCE_SIZE, SIZE = (180, 320), (192, 320)
SCRIPT_BATCH = 64
ON_GPU = torch.cuda.is_available()
DEVICE = "cuda" if ON_GPU else "cpu"


def make_clip(frames: int, seed: int) -> np.ndarray:
    """Smooth shapes with grain, which load the arithmetic units as footage does."""
    generator = torch.Generator().manual_seed(seed)
    coarse = torch.nn.functional.interpolate(
        torch.rand(frames, 3, 9, 16, generator=generator), SOURCE_SIZE, mode="bicubic"
    )
    grainy = coarse + 0.03 * torch.randn(coarse.shape, generator=generator)
    return (grainy.clamp(0, 1) * 255).byte().permute(0, 2, 3, 1).contiguous().numpy()


def script_loop(autoencoder, clips: list[np.ndarray], sample: bool = True) -> list[torch.Tensor]:
    """The script's method: resize in float32 on the host, then encode a clip at a time, waiting for each batch."""
    results = []
    for clip in clips:
        frames = torch.tensor(clip).permute(0, 3, 1, 2).float() / 255.0 * 2 - 1
        frames = torch.nn.functional.interpolate(frames, SIZE, mode="bilinear").to(DEVICE)
        with torch.no_grad():
            posteriors = (autoencoder.encode(batch).latent_dist for batch in frames.split(SCRIPT_BATCH))
            latents = [(each.sample() if sample else each.mean).cpu() for each in posteriors]
        results.append(torch.cat(latents) * autoencoder.config.scaling_factor)
    return results


def our_loop(encoder: LatentEncoder, clips: list[np.ndarray]) -> None:
    with ThreadPoolExecutor(8 if ON_GPU else 2) as threads:
        list(threads.map(encoder.encode, clips, range(len(clips))))


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter() - started


def matrix_product_rate(precision: str) -> float:
    """On a GPU, float32 means TF32, which is what its float32 convolutions use."""
    side, products = (8192, 100) if ON_GPU else (2048, 3)
    matrix = torch.randn(side, side, device=DEVICE).to(getattr(torch, precision))
    torch.backends.cuda.matmul.allow_tf32 = True
    best = min(seconds(lambda: [(matrix @ matrix).shape for _ in range(products)]) for _ in range(4))
    torch.backends.cuda.matmul.allow_tf32 = False
    return products * 2 * side**3 / best


def busy_share(work: Callable[[], object]) -> float:
    """The share of the wall time in which a kernel or a copy ran on the GPU."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        elapsed = seconds(work)
    on_device = (event for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA)
    return sum(event.device_time for event in on_device) / 1e6 / elapsed


def flops_per_frame(autoencoder) -> float:
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        Posterior(autoencoder)(torch.zeros(1, 3, *SIZE, device=DEVICE))
    return counter.get_total_flops()


def compare(variants: list[str], repeats: int, clip_count: int, frames: int) -> None:
    autoencoder = seeded_autoencoder(SVD, seed=0).eval()
    clips = [make_clip(frames, seed) for seed in range(clip_count)]
    with tempfile.TemporaryDirectory() as folder:
        autoencoder.save_pretrained(folder)
        encoders = {
            name: LatentEncoder(folder, SIZE, name.removesuffix("+compile"), compile=name.endswith("+compile"))
            for name in variants
        }
    autoencoder.to(DEVICE)
    probe = clips[0][:2]
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        [exact] = script_loop(autoencoder, [probe], sample=False)

    def script() -> None:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False):  # torch's defaults, as the script has them.
            script_loop(autoencoder, clips)

    loops = {"script": script, **{name: partial(our_loop, encoder, clips) for name, encoder in encoders.items()}}
    with torch.backends.cudnn.flags(enabled=True):
        found = {"script": script_loop(autoencoder, [probe], sample=False)[0]}
    found |= {name: encoder.encode(probe, None).tensor for name, encoder in encoders.items()}
    if ON_GPU:
        for loop in loops.values():
            loop()
    rounds = [{name: clip_count * frames / seconds(loop) for name, loop in loops.items()} for _ in range(repeats)]
    flops = flops_per_frame(autoencoder)
    machine = torch.cuda.get_device_name() if ON_GPU else f"CPU, {torch.get_num_threads()} threads"
    print(f"{machine}; torch {torch.__version__}; {flops / 1e9:.0f} GFLOP a frame; {clip_count} clips of {frames}")
    print(f"{'':18}{'frames/s':>9}{'times the script':>24}{'of matmul':>11}{'error':>9}{'GPU busy':>10}")
    for name, loop in loops.items():
        rate = statistics.median(each[name] for each in rounds)
        ratios = [each[name] / each["script"] for each in rounds]
        ratio = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        share = rate * flops / matrix_product_rate("float32" if name == "script" else name.removesuffix("+compile"))
        error = (found[name] - exact).norm() / exact.norm()
        busy = f"{busy_share(loop):.0%}" if ON_GPU else "-"
        print(f"{name:18}{rate:9.2f}{ratio:>24}{share:11.0%}{error:9.1e}{busy:>10}", flush=True)


def main(arguments: list[str]) -> None:
    usual = ["float32", "bfloat16", *(["float16", "bfloat16+compile", "float16+compile"] if ON_GPU else [])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("variants", nargs="*", default=usual, help="precisions, each with or without +compile")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--clips", type=int, default=48 if ON_GPU else 1)
    parser.add_argument("--frames", type=int, default=97 if ON_GPU else 12, help="per clip; DROID's mean is 97")
    options = parser.parse_args(arguments)
    compare(options.variants, options.repeats, options.clips, options.frames)


def run(bench) -> None:
    main(["--repeats", str(bench.repeats)])


if __name__ == "__main__":
    main(sys.argv[1:])
