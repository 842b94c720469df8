"""Narrow Wan VAEs of the real class, and what diffusers makes of a clip with one."""

import numpy as np
import torch

from robo_assets.media.encoders.vae_files import WAN, WAN_STAND_IN_CONFIG
from robo_assets.media.encoders.vae_model import seeded_autoencoder

_RANDOM = np.random.default_rng(0)
CONFIGS = {
    "2.1": {"base_dim": 8, "num_res_blocks": 1},
    "2.2": WAN_STAND_IN_CONFIG
    | {"latents_mean": _RANDOM.normal(0, 0.2, 48).tolist(), "latents_std": _RANDOM.uniform(0.3, 1.7, 48).tolist()},
}


def write_wan(folder, version="2.2", seed=0):
    autoencoder = seeded_autoencoder(CONFIGS[version], seed, WAN).eval()
    autoencoder.save_pretrained(folder / "vae")
    return str(folder), autoencoder


def by_diffusers(autoencoder, frames, size=None):
    """[channels, frames, height, width]: resized as LingBot-VA's server does, normalised as Wan's pipelines do."""
    clip = torch.from_numpy(np.stack(frames)).float().permute(3, 0, 1, 2)
    clip = torch.nn.functional.interpolate(clip, size or clip.shape[2:], mode="bilinear")
    with torch.no_grad():
        mean = autoencoder.encode(clip[None] / 255 * 2 - 1).latent_dist.mode()[0]
    centre, spread = (torch.tensor(autoencoder.config[at]).view(-1, 1, 1, 1) for at in ("latents_mean", "latents_std"))
    return (mean - centre) / spread


def error(found, wanted):
    assert found.shape == wanted.shape
    return float((found.float() - wanted).norm() / wanted.norm())
