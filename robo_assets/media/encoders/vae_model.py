"""Loads one of diffusers' VAEs, and lays an image VAE's encoding half out for speed."""

from typing import Any

import torch
from torch import Tensor, nn

from robo_assets.media.encoders.vae_files import (
    STAND_IN,
    STAND_IN_CONFIG,
    WAN,
    WAN_STAND_IN,
    WAN_STAND_IN_CONFIG,
    locate,
    unavailable,
)


class Posterior(nn.Module):
    """Frames in [-1, 1] to the posterior's mean and log-variance, joined along the channels."""

    def __init__(self, autoencoder: Any) -> None:
        super().__init__()
        self.encoder = autoencoder.encoder
        self.quant_conv = autoencoder.quant_conv or nn.Identity()

    def forward(self, frames: Tensor) -> Tensor:
        moments: Tensor = self.quant_conv(self.encoder(frames))
        return moments.float()


class ChannelsLastGroupNorm(nn.Module):
    """CUDA's own group norm copies its input to channels-first, and the next convolution copies it back."""

    def __init__(self, norm: nn.GroupNorm) -> None:
        super().__init__()
        self.groups, self.eps, self.weight, self.bias = norm.num_groups, norm.eps, norm.weight, norm.bias

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        pixels = x.permute(0, 2, 3, 1).reshape(batch, height * width, channels)
        # Per channel first: that reduction reads memory in order. The sums are float32 whatever the input is.
        sums = pixels.sum(1, dtype=torch.float32)
        squares = torch.linalg.vector_norm(pixels, dim=1, dtype=torch.float32).square()
        mean, square = (
            each.view(batch, self.groups, -1).mean(2, keepdim=True) / (height * width) for each in (sums, squares)
        )
        scale = self.weight.view(self.groups, -1) * torch.rsqrt((square - mean.square()).clamp_min(0) + self.eps)
        shift = self.bias.view(self.groups, -1) - mean * scale
        return torch.addcmul(shift.view(batch, -1, 1, 1).to(x.dtype), x, scale.view(batch, -1, 1, 1).to(x.dtype))


def use_channels_last_norms(model: nn.Module) -> None:
    for block in list(model.modules()):
        for name in ("norm1", "norm2", "conv_norm_out"):
            norm = getattr(block, name, None)
            if isinstance(norm, nn.GroupNorm):
                setattr(block, name, ChannelsLastGroupNorm(norm))


def seeded_autoencoder(config: dict[str, Any], seed: int, class_name: str = "AutoencoderKLTemporalDecoder") -> Any:
    """With random weights. By default of SVD's class."""
    import diffusers

    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return getattr(diffusers, class_name)(**config)


def load_autoencoder(vae: str, to_decode: bool = False) -> Any:
    import diffusers

    if vae == WAN_STAND_IN:
        return seeded_autoencoder(WAN_STAND_IN_CONFIG, 0, WAN)
    if vae == STAND_IN:
        autoencoder = seeded_autoencoder(STAND_IN_CONFIG, seed=0)
        # A narrow posterior, like a trained model's, so that the picture shows through the noise.
        autoencoder.quant_conv.bias.data[STAND_IN_CONFIG["latent_channels"] :] -= 8
        return autoencoder
    files = locate(vae)
    model_class = getattr(diffusers, files.config()["_class_name"])
    diffusers.utils.logging.set_verbosity_error()
    try:
        autoencoder, report = model_class.from_pretrained(
            files.weights.parent,
            variant="fp16" if ".fp16." in files.weights.name else None,
            use_safetensors=files.weights.suffix == ".safetensors",
            output_loading_info=True,
        )
    except (OSError, ValueError, RuntimeError) as error:
        raise unavailable(vae, error) from None
    # diffusers would leave these at random values and go on.
    half, convolution = ("decoder", "post_quant_conv") if to_decode else ("encoder", "quant_conv")
    missing = [key for key in report["missing_keys"] if key.startswith((f"{half}.", f"{convolution}."))]
    if missing:
        raise unavailable(vae, f"{files.weights} lacks {len(missing)} of the {half}'s tensors, such as {missing[0]}")
    return autoencoder
