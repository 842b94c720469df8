"""diffusers' VAEs as encoders. Their configs answer a plan; torch is imported only to load one."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import NotFetched
from robo_assets.engine.files import lfs_complaint
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.media.encoders.encoder import Encoder
from robo_assets.media.encoders.vae_files import STAND_IN, WAN_STAND_IN, locate, unavailable
from robo_assets.media.images.fitting import Size

if TYPE_CHECKING:
    from torch import Tensor, nn

_LOG_VARIANCE_RANGE = (-30.0, 20.0)  # As in diffusers' posterior.
_USUAL_SCALING_FACTOR = 0.18215


class DiffusersVae(Encoder):
    """Its module gives the posterior's mean and log-variance, joined along the channels."""

    _scaling_factor = 1.0

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        self.name, self.config = name, config
        self._is_stand_in = name in (STAND_IN, WAN_STAND_IN)

    def recipe(self, cache: ListingCache) -> dict[str, Any]:
        """Only a build, whose cache is writable, downloads weights."""
        if self._is_stand_in:
            return {"vae": STAND_IN}
        files = locate(self.name, download=cache.writable)
        # Keys with an underscore record where and by which library version the model was saved.
        config = {key: value for key, value in files.config().items() if not key.startswith("_")}
        if not files.weights.exists():
            raise NotFetched(
                f"the VAE {self.name} is not downloaded; a build fetches it, and checks any latents against it"
            )
        complaint = lfs_complaint(files.weights)
        if complaint:
            raise unavailable(self.name, complaint)
        weights = cache.get("vae-weights", [files.weights], None, str, lambda: hash_file(files.weights))
        # The hash covers the normalisation too. Naming it marks the latents to which it was applied.
        return {"vae": hash_value([config, weights]), **files.normalisation()}

    def finish(self, output: Tensor, noise_seed: int | None) -> Tensor:
        """The mean or a draw, as the latents that diffusers' pipelines for this model work with."""
        import torch

        latents, log_variance = output.chunk(2, dim=1)
        if noise_seed is not None:
            noise = torch.randn(latents.shape, generator=torch.Generator().manual_seed(noise_seed))
            latents = latents + torch.exp(0.5 * log_variance.clamp(*_LOG_VARIANCE_RANGE)) * noise
        centre, spread = self._centre_and_spread()
        return (latents - centre) * self._scaling_factor / spread

    def decode(self, latents: Tensor) -> Tensor | None:
        from robo_assets.media.encoders.vae_model import load_autoencoder

        if self._is_stand_in:
            return None
        centre, spread = self._centre_and_spread()
        return self._decode(
            load_autoencoder(self.name, to_decode=True), latents * spread / self._scaling_factor + centre
        )

    def _decode(self, autoencoder: Any, draws: Tensor) -> Tensor:
        is_temporal = self.config["_class_name"] == "AutoencoderKLTemporalDecoder"
        frames: Tensor = autoencoder.decode(draws, **({"num_frames": 1} if is_temporal else {})).sample
        return frames

    def _centre_and_spread(self) -> list[Tensor]:
        import torch

        found = self._normalisation
        pair = found.get("latents_mean", found.get("shift_factor", 0)), found.get("latents_std", 1)
        return [torch.tensor(each, dtype=torch.float32).view(-1, 1, 1) for each in pair]

    @cached_property
    def _normalisation(self) -> dict[str, Any]:
        return {} if self._is_stand_in else locate(self.name).normalisation()


class ImageVae(DiffusersVae):
    def __init__(self, name: str, config: dict[str, Any]) -> None:
        super().__init__(name, config)
        self.channels, self.shrink = config["latent_channels"], 2 ** (len(config["block_out_channels"]) - 1)
        self._scaling_factor = float(config.get("scaling_factor", _USUAL_SCALING_FACTOR))

    def load(self) -> nn.Module:
        from robo_assets.media.encoders.vae_model import Posterior, load_autoencoder

        return Posterior(load_autoencoder(self.name))

    def tune(self, model: nn.Module, on_gpu: bool, compiles: bool) -> None:
        import torch

        from robo_assets.media.encoders.vae_model import use_channels_last_norms

        model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        if on_gpu and not compiles:
            use_channels_last_norms(model)

    def flops(self, size: Size) -> float:
        """The convolutions and the attention, which are nearly all of it."""
        widths, pixels = self.config["block_out_channels"], size[0] * size[1]
        products, width = 9 * 3 * widths[0] * pixels, widths[0]
        for level, wanted in enumerate(widths):
            for _ in range(self.config["layers_per_block"]):
                products += pixels * wanted * (9 * width + 9 * wanted + (width if width != wanted else 0))
                width = wanted
            if level < len(widths) - 1:
                pixels //= 4
                products += 9 * width * width * pixels
        return float(2 * (products + pixels * width * (4 * 9 * width + 4 * width + 2 * pixels)))


class WanVae(DiffusersVae):
    frames_per_latent, patch = 4, 2

    def __init__(self, name: str, config: dict[str, Any]) -> None:
        super().__init__(name, config)
        self._folded = config.get("patch_size") or 1
        self.channels, self.shrink = config["z_dim"], self._folded * 2 ** (len(config["dim_mult"]) - 1)

    def load(self) -> nn.Module:
        from robo_assets.media.encoders.vae_model import load_autoencoder
        from robo_assets.media.encoders.wan_model import WanPosterior

        return WanPosterior(load_autoencoder(self.name))

    def _decode(self, autoencoder: Any, draws: Tensor) -> Tensor:
        frames: Tensor = autoencoder.decode(draws[:, :, None]).sample[:, :, 0]
        return frames

    def flops(self, size: Size) -> float:
        """The convolutions. Each level but the last halves the sides, and the last two of those halve the rate."""
        widths = [self.config["base_dim"] * times for times in self.config["dim_mult"]]
        cells, width = size[0] * size[1] / self._folded**2, self.config["base_dim"]
        products = 27 * 3 * self._folded**2 * width * cells
        for later_levels, wanted in zip(reversed(range(len(widths))), widths, strict=True):
            for _ in range(self.config["num_res_blocks"]):
                products += 27 * cells * wanted * (width + wanted)
                width = wanted
            if later_levels:
                products += 9 * width * width * cells / 4
                cells /= 8 if later_levels <= 2 else 4
        return float(2 * (products + 27 * cells * width * (4 * width + 2 * self.channels)))
