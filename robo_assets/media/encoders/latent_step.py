"""What every `latents` step shares: the device, the guard on costly files, the checks and the preview."""

from __future__ import annotations

import math
import threading
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from robo_assets.engine.errors import CheckFailed
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Built, Check, Item, Job, Picture, Step, T
from robo_assets.media.encoders.encoder import Encoder
from robo_assets.media.encoders.settings import VaeSettings
from robo_assets.media.encoders.vae_files import STAND_IN, WAN_STAND_IN
from robo_assets.media.encoders.vae_source import cpu_seconds_per_frame, encoder_of
from robo_assets.media.images.fitting import Size, fitted
from robo_assets.media.images.pictures import Pixels, still, tile

if TYPE_CHECKING:
    from torch import Tensor

    from robo_assets.media.encoders.vae_encoder import LatentEncoder

MAX_PRECISION_ERROR = 0.05
MAX_DECODED_ERROR = 0.04
_BLOCK = 16
_CAMERAS_SHOWN = 3


class LatentStep(Step[T]):
    """It has a part per camera."""

    name = "latents"
    tools = ("pytorch",)
    gpu = True
    # On a CPU, a sound episode can take hours.
    timeout_seconds = None

    def __init__(self, vae: str, settings: VaeSettings, cache: ListingCache) -> None:
        self.vae, self._vae_settings, self._cache = vae, settings, cache
        self._encoders: dict[Size, LatentEncoder] = {}
        self._seconds: dict[Size, float] = {}

    @abstractmethod
    def first_latent(self, built: Built, part: str) -> tuple[Tensor, Pixels]:
        """As [1, channels, height, width], with its frame from the published video, which was made another way."""

    @abstractmethod
    def estimate_frames(self, item: Item[T]) -> Mapping[Size, int]:
        """By the size that the model sees, as far as the listing tells."""

    def estimate_bytes(self, item: Item[T]) -> int:
        """In float32, or in bfloat16 with a copy."""
        sizes, model = self.estimate_frames(item).items(), self.model
        values = sum(frames * math.prod(model.latent_shape(size)) for size, frames in sizes)
        return 4 * values // model.frames_per_latent

    def estimate_cpu_seconds(self, item: Item[T]) -> float:
        sizes, known = {size: frames for size, frames in self.estimate_frames(item).items() if frames}, self._seconds
        known |= {size: cpu_seconds_per_frame(self.vae, size) for size in sizes.keys() - known.keys()}
        return sum(frames * known[size] for size, frames in sizes.items())

    @cached_property
    def model(self) -> Encoder:
        return encoder_of(self.vae)

    @property
    def costly(self) -> bool:
        return self.vae not in (STAND_IN, WAN_STAND_IN)

    @property
    def notice(self) -> str | None:
        return None if self.costly else "made with the stand-in VAE: not for training"

    def model_recipe(self) -> dict[str, Any]:
        return self.model.recipe(self._cache) | {"precision": self._vae_settings.precision}

    def __getstate__(self) -> dict[str, Any]:
        # A user's encoder need not be picklable.
        return {key: value for key, value in vars(self).items() if key != "model"}

    def prepare(self) -> None:
        self._loading = threading.Lock()

    def encoder(self, size: Size) -> LatentEncoder:
        from robo_assets.media.encoders.vae_encoder import LatentEncoder

        asked = self._vae_settings
        with self._loading:
            if size not in self._encoders:
                self._encoders[size] = LatentEncoder(self.vae, size, asked.precision, asked.batch_size, asked.compile)
        return self._encoders[size]

    def encode(self, job: Job[T], part: str, frames: Iterable[Pixels], size: Size, noise_seed: int | None) -> Tensor:
        clip = self.encoder(size).encode(frames, noise_seed)
        if self.costly:
            job.record(part, model=self.vae)
        if clip.precision_error is not None:
            job.record(part, precision_error=clip.precision_error)
        return clip.tensor

    def checks(self) -> Sequence[Check]:
        checks = []
        if self._vae_settings.precision != "float32":
            description = f"The relative error against float32 is at most {MAX_PRECISION_ERROR:.0%}."
            checks.append(Check("close_to_float32", description, self._check_precision))
        if self.costly:
            description = f"If the model can decode, a latent comes back within {MAX_DECODED_ERROR:.0%} of its frame."
            checks.append(Check("decodes_to_its_frame", description, self._check_decoded, is_slow=True))
        return checks

    def _check_precision(self, built: Built) -> Mapping[str, float] | None:
        measured = [built.facts(part).get("precision_error") for part in built.receipts]
        worst = max((error for error in measured if error is not None), default=None)
        if worst is not None and worst > MAX_PRECISION_ERROR:
            raise CheckFailed(
                f"episode {built.id}: {self._vae_settings.precision} is {worst:.1%} off float32; "
                f'wanted at most {MAX_PRECISION_ERROR:.0%}. Set precision = "float32"'
            )
        return None if worst is None else {"relative_error": worst}

    def _check_decoded(self, built: Built) -> Mapping[str, float] | None:
        part = min(built.receipts)
        latent, frame = self.first_latent(built, part)
        decoded = self._decoded(latent)
        if decoded is None:
            return None
        error = colour_error(decoded, frame)
        if error > MAX_DECODED_ERROR:
            raise CheckFailed(
                f"{built.output(part)} decodes {error:.1%} off its frame; wanted at most {MAX_DECODED_ERROR:.0%}. "
                "The weights are untrained, or the latents have another model, scaling or colour order"
            )
        return {"decoded_error": error}

    def preview(self, item: Item[T], built: Built) -> Picture:
        rows = []
        for part in sorted(built.receipts)[:_CAMERAS_SHOWN]:
            latent, frame = self.first_latent(built, part)
            decoded = self._decoded(latent)
            views = list(map(_as_grey, latent[0, :4].float().numpy())) if decoded is None else [decoded]
            size = latent.shape[2] * self.model.shrink, latent.shape[3] * self.model.shrink
            rows.append([fitted(frame, size, "stretch"), *views])
        beside = "its latent channels" if decoded is None else "what its latent decodes to"
        caption = f"Episode {item.id}: each camera's first frame beside {beside}"
        sheet = tile([view for row in rows for view in row], len(rows[0]), height=96 if decoded is None else 140)
        return still(sheet, f"{caption} ({self.notice})" if self.notice else caption)

    def _decoded(self, latent: Tensor) -> Pixels | None:
        """A decoder takes a CPU many seconds, and the check, the preview and the card want the same frames."""
        import torch

        def decode() -> bytes:
            with torch.inference_mode():
                frames = self.model.decode(latent)
                if frames is None:
                    return b""
                return frames[0].add(1).mul(127.5).round().clamp(0, 255).byte().permute(1, 2, 0).numpy().tobytes()

        latent = latent.float()
        remembered = ListingCache(self._cache.folder / "decoded", self._cache.writable)
        data = remembered.get(hash_bytes(latent.numpy().tobytes()), (), self.model.recipe(self._cache), bytes, decode)
        return np.frombuffer(data, np.uint8).reshape(latent.shape[2] * self.model.shrink, -1, 3) if data else None


def colour_error(decoded: Pixels, frame: Pixels) -> float:
    """The root mean square over blocks, as a share of the range. Blocks forgive the fine detail that any VAE loses."""
    size = max(1, decoded.shape[0] // _BLOCK), max(1, decoded.shape[1] // _BLOCK)
    one, other = (fitted(each, size, "stretch") / 255 for each in (decoded, frame))
    return float(np.sqrt(np.mean(np.square(one - other))))


def _as_grey(channel: np.ndarray) -> Pixels:
    levels = np.interp(channel, (channel.min(), channel.max()), (0, 255)).astype(np.uint8)
    return np.dstack([levels.repeat(8, axis=0).repeat(8, axis=1)] * 3)
