"""The `latents` step: each camera's raw frames through the VAE. It never encodes the resized videos."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import BadInput, CheckFailed, UsageError
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, T, Upstream
from robo_assets.episodes.outputs.ctrl_world.feed import CAMERA, Feed, Values
from robo_assets.episodes.outputs.ctrl_world.layout import LATENTS, VIDEOS, media_path
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.latent_step import LatentStep
from robo_assets.media.encoders.vae_source import DEFAULT_VAE
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from torch import Tensor


class Latents(LatentStep[T]):
    description = "Each camera's frames as VAE latents, which is what the world model trains on."
    version = 1

    def __init__(self, feed: Feed[T], cache: ListingCache) -> None:
        super().__init__(feed.settings.vae or DEFAULT_VAE, feed.settings, cache)
        self.feed, self.settings = feed, feed.settings

    def require_fit(self, size: Size) -> None:
        self._require_image_vae()
        self.model.require_fit(size, "each camera", "size")

    def _require_image_vae(self) -> None:
        if (group := self.model.frames_per_latent) > 1:
            raise UsageError(f"{self.vae} makes a latent of {group} frames, and Ctrl-World needs one for each frame")

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        self._require_image_vae()  # A run from the UI asks for no warnings.
        draws = self.settings.sample_posterior
        return self.feed.recipes(
            **self.model_recipe(), sample_posterior=draws, seed=self.settings.seed if draws else None
        )

    def describe(self, item: Item[T], upstream: Upstream) -> Mapping[str, Part]:
        return self.feed.parts(item, upstream, LATENTS)

    def places(self, partition: str, item: str) -> Sequence[str]:
        return self.feed.places(item, LATENTS)

    def build(self, job: Job[T]) -> None:
        for part, described in job.parts.items():
            with self.feed.fitted(job, part) as footage:
                seed = int(hash_value([self.settings.seed, footage.number, footage.name])[:15], 16)
                size, noise_seed = self.feed.size(described.values), seed if self.settings.sample_posterior else None
                latents = self.encode(job, part, footage.frames(), size, noise_seed)
            torch_files.save(latents, job.output(part))
            job.count(part, frames=len(latents))

    def adopt(self, job: Job[T], part: str) -> None:
        job.count(part, frames=len(self._load(job.output(part), job.parts[part].values)))

    def _load(self, path: Path, values: Values) -> Tensor:
        """`BadInput` unless the file is what the trainer expects."""
        import torch

        tensor = torch_files.load(path)
        wanted = [self.feed.frames(values), *self.model.latent_shape(self.feed.size(values))]
        if not isinstance(tensor, torch.Tensor):
            raise BadInput(f"{path} holds a {type(tensor).__name__}; wanted one tensor")
        if list(tensor.shape) != wanted or tensor.dtype != torch.float32:
            raise BadInput(f"{path} holds {tensor.dtype} {list(tensor.shape)}; wanted torch.float32 {wanted}")
        if not tensor.isfinite().all():
            raise BadInput(f"{path} holds NaN or infinity; wanted finite numbers")
        return tensor.detach()

    def checks(self) -> Sequence[Check]:
        shaped = Check("finite_and_shaped", "Latents are finite float32, of the right shape.", self._check_tensors)
        return [shaped, *super().checks()]

    def _check_tensors(self, built: Built) -> None:
        try:
            for part, receipt in built.receipts.items():
                self._load(built.output(part), receipt.values)
        except BadInput as error:
            raise CheckFailed(str(error)) from None

    def first_latent(self, built: Built, part: str) -> tuple[Tensor, Pixels]:
        from robo_assets.media.video.reader import Clip, read_frames

        latents = self._load(path := built.output(part), built.receipts[part].values)
        video = built.out / media_path(VIDEOS, int(path.parent.name), int(part.removeprefix(CAMERA)))
        with closing(read_frames(Clip(video, len(latents)))) as frames:
            return latents[:1], next(frames)

    def columns(self) -> Sequence[Column]:
        sides = [side // 8 for side in self.settings.size] if self.settings.size else ["height", "width"]
        return self.feed.columns(LATENTS, "float32 [frames, channels, {}, {}]".format(*sides))

    def estimate_frames(self, item: Item[T]) -> Mapping[Size, int]:
        return self.feed.estimate_frames(item)
