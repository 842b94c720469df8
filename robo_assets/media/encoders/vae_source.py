"""Chooses the encoder that the setting `vae` names, by the model's own config. Imports no torch."""

import time
from functools import cache

import numpy as np

from robo_assets.engine.errors import UsageError
from robo_assets.engine.named_class import named_class
from robo_assets.media.encoders.diffusers_vaes import ImageVae, WanVae
from robo_assets.media.encoders.encoder import Encoder
from robo_assets.media.encoders.settings import OWN_CLASS
from robo_assets.media.encoders.vae_files import (
    DEFAULT_VAE,
    STAND_IN,
    STAND_IN_CONFIG,
    WAN,
    WAN_STAND_IN,
    WAN_STAND_IN_CONFIG,
    locate,
)
from robo_assets.media.images.fitting import Size

__all__ = ["DEFAULT_VAE", "STAND_IN", "cpu_seconds_per_frame", "encoder_of"]

# The share of the matrix-product rate that the encoder's convolutions reach on a CPU, roughly.
_CPU_EFFICIENCY = 0.75


def encoder_of(vae: str) -> Encoder:
    """Of a hub model, it fetches only the config."""
    if vae == STAND_IN:
        return ImageVae(vae, STAND_IN_CONFIG)
    if vae == WAN_STAND_IN:
        return WanVae(vae, WAN_STAND_IN_CONFIG)
    if OWN_CLASS.fullmatch(vae):
        return _own(vae)
    config = locate(vae, download=False).config()
    return (WanVae if config["_class_name"] == WAN else ImageVae)(vae, config)


def cpu_seconds_per_frame(vae: str, size: Size) -> float:
    """In float32, on all of this machine's cores."""
    return encoder_of(vae).flops(size) / (_CPU_EFFICIENCY * _matrix_product_rate())


def _own(name: str) -> Encoder:
    found = named_class("encoder", name, Encoder, {})
    try:
        encoder: Encoder = found()
        encoder.latent_shape((1, 1))
    except (TypeError, AttributeError) as error:
        raise UsageError(f"the encoder {name!r} needs `channels`, `load` and no arguments: {error}") from error
    return encoder


@cache
def _matrix_product_rate() -> float:
    side, best = 1024, float("inf")
    matrix = np.random.default_rng(0).random((side, side), np.float32)
    for _ in range(3):
        started = time.perf_counter()
        np.matmul(matrix, matrix)
        best = min(best, time.perf_counter() - started)
    return 2 * side**3 / best
