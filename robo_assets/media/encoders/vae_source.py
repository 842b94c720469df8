"""What a plan needs to know about a VAE without loading it: its identity, its latents' shape and its cost."""

import time
from functools import cache
from typing import Any

from robo_assets.engine.errors import NotFetched
from robo_assets.engine.files import lfs_complaint
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.media.encoders.vae_files import DEFAULT_VAE, STAND_IN, STAND_IN_CONFIG, locate, unavailable

__all__ = ["DEFAULT_VAE", "STAND_IN", "cpu_seconds_per_frame", "encoder_flops", "latent_shape", "model_recipe"]

# The share of the matrix-product rate that the encoder's convolutions reach on a CPU, roughly.
_CPU_EFFICIENCY = 0.75


def model_recipe(vae: str, cache: ListingCache) -> dict[str, Any]:
    """The model in a recipe: a hash of its weights and config, the same wherever they are stored.

    Only a build, whose cache is writable, downloads weights.
    """
    if vae == STAND_IN:
        return {"vae": STAND_IN}
    files = locate(vae, download=cache.writable)
    # Keys with an underscore record where and by which library version the model was saved.
    config = {key: value for key, value in files.config().items() if not key.startswith("_")}
    if not files.weights.exists():
        raise NotFetched(f"the VAE {vae} is not downloaded; a build fetches it, and checks any latents against it")
    if complaint := lfs_complaint(files.weights):
        raise unavailable(vae, complaint)
    weights = cache.get("vae-weights", [files.weights], None, str, lambda: hash_file(files.weights))
    # The hash covers the normalisation too. Naming it marks the latents to which it was applied.
    return {"vae": hash_value([config, weights]), **files.normalisation()}


def latent_shape(vae: str, size: tuple[int, int]) -> tuple[int, int, int]:
    config = _config(vae)
    halvings = len(config["block_out_channels"]) - 1
    return config["latent_channels"], size[0] >> halvings, size[1] >> halvings


def cpu_seconds_per_frame(vae: str, size: tuple[int, int]) -> float:
    """In float32, on all of this machine's cores."""
    return _flops(vae, tuple(size)) / (_CPU_EFFICIENCY * _matrix_product_rate())


def encoder_flops(config: dict[str, Any], size: tuple[int, ...]) -> int:
    """Per frame: the convolutions and the attention, which are nearly all of it."""
    widths, pixels = config["block_out_channels"], size[0] * size[1]
    products, width = 9 * 3 * widths[0] * pixels, widths[0]
    for level, wanted in enumerate(widths):
        for _ in range(config["layers_per_block"]):
            products += pixels * wanted * (9 * width + 9 * wanted + (width if width != wanted else 0))
            width = wanted
        if level < len(widths) - 1:
            pixels //= 4
            products += 9 * width * width * pixels
    return int(2 * (products + pixels * width * (4 * 9 * width + 4 * width + 2 * pixels)))


@cache
def _flops(vae: str, size: tuple[int, ...]) -> int:
    return encoder_flops(_config(vae), size)


def _config(vae: str) -> dict[str, Any]:
    return STAND_IN_CONFIG if vae == STAND_IN else locate(vae, download=False).config()


@cache
def _matrix_product_rate() -> float:
    import numpy as np

    side, best = 1024, float("inf")
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    for _ in range(3):
        started = time.perf_counter()
        np.matmul(matrix, matrix)
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best
