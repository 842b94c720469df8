"""The half of Wan's VAE that encodes, a few frames at a time."""

from typing import Any

from diffusers.models.autoencoders.autoencoder_kl_wan import patchify
from torch import Tensor, nn


class WanPosterior(nn.Module):
    """diffusers' `encode` takes a whole clip, and keeps what it carries on the model. This leaves that to each clip."""

    def __init__(self, autoencoder: Any) -> None:
        super().__init__()
        self.encoder, self.quant_conv = autoencoder.encoder, autoencoder.quant_conv
        self._patch = autoencoder.config.patch_size or 1
        self._convolutions = sum(isinstance(each, nn.Conv3d) for each in self.encoder.modules())

    def forward(self, frames: Tensor, carried: dict[str, Any]) -> Tensor:
        activations = carried.setdefault("activations", [None] * self._convolutions)
        clip = patchify(frames.transpose(0, 1)[None], self._patch)
        moments: Tensor = self.quant_conv(self.encoder(clip, feat_cache=activations, feat_idx=[0]))
        return moments[0].transpose(0, 1)
