"""The `latents` step: each camera's raw frames through the VAE. It never reads the resized videos."""

from __future__ import annotations

import io
import math
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from robo_assets.datasets.droid.cameras import CameraStep
from robo_assets.datasets.droid.settings import DroidSettings
from robo_assets.datasets.droid.source import Episode
from robo_assets.engine.errors import BadInput, CheckFailed
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Built, Check, Column, Item, Job, Part, Picture, Upstream
from robo_assets.media.encoders import vae_source
from robo_assets.media.images.pictures import Pixels, still, tile

if TYPE_CHECKING:
    import torch

    from robo_assets.media.encoders.vae_encoder import LatentEncoder

MAX_PRECISION_ERROR = 0.05


class Latents(CameraStep):
    name = "latents"
    description = "Each camera's frames as VAE latents, which is what the world model trains on."
    version = 1
    tools = ("pytorch",)
    gpu = True
    folder, suffix = "latent_videos", ".pt"
    # On a CPU, a sound episode can take hours.
    timeout_seconds = None

    _encoder: LatentEncoder

    def __init__(self, settings: DroidSettings, cache: ListingCache) -> None:
        super().__init__(settings)
        self._cache = cache

    @property
    def costly(self) -> bool:
        return self.settings.vae != vae_source.STAND_IN

    @property
    def notice(self) -> str | None:
        return None if self.costly else "made with the stand-in VAE: not for training"

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        settings = self.settings
        return self.camera_recipes(
            **vae_source.model_recipe(settings.vae, self._cache),
            precision=settings.precision,
            sample_posterior=settings.sample_posterior,
            seed=settings.seed if settings.sample_posterior else None,
        )

    def describe(self, item: Item[Episode], upstream: Upstream) -> Mapping[str, Part]:
        return self.camera_parts(item.source)

    def prepare(self) -> None:
        from robo_assets.media.encoders.vae_encoder import LatentEncoder

        settings = self.settings
        self._encoder = LatentEncoder(
            settings.vae,
            size=settings.size,
            precision=settings.precision,
            batch_size=settings.batch_size,
            compile=settings.compile,
        )

    def build(self, job: Job[Episode]) -> None:
        import torch

        episode = job.item.source
        for part in job.parts:
            camera = self.cameras[part]
            latents = self._encoder.encode(self._raw_frames(episode, camera), self._noise_seed(episode, camera))
            # Through memory: torch would store a path's name in the file, and hide a full disk behind its own error.
            torch.save(latents.tensor, data := io.BytesIO())
            job.output(part).write_bytes(data.getbuffer())
            if self.costly:
                job.record(part, model=self.settings.vae)
            job.count(part, frames=len(latents.tensor))
            if latents.precision_error is not None:
                job.record(part, precision_error=latents.precision_error)

    def _raw_frames(self, episode: Episode, camera: int) -> Generator[Pixels, None, None]:
        from robo_assets.media.video.reader import read_frames

        return read_frames(self.clip(episode, camera), self.settings.frame_step)

    def _noise_seed(self, episode: Episode, camera: int) -> int | None:
        if not self.settings.sample_posterior:
            return None
        return int(hash_value([self.settings.seed, episode.listed.id, self.settings.cameras[camera]])[:15], 16)

    def adopt(self, job: Job[Episode], part: str) -> None:
        job.count(part, frames=len(self._load(job.output(part), self.frames_in(job.item.source))))

    def _load(self, path: Path, frames: int) -> torch.Tensor:
        """`BadInput` unless the file is what the trainer expects."""
        import torch

        data = io.BytesIO(path.read_bytes())
        try:
            tensor = torch.load(data, map_location="cpu", weights_only=True)
        except MemoryError:
            raise
        except Exception as error:  # The bytes are in memory, so whatever torch raises is about them.
            raise BadInput(f"{path} is not a tensor file ({type(error).__name__})") from None
        wanted = [frames, *vae_source.latent_shape(self.settings.vae, self.settings.size)]
        if not isinstance(tensor, torch.Tensor):
            raise BadInput(f"{path} holds a {type(tensor).__name__}; wanted one tensor")
        if list(tensor.shape) != wanted or tensor.dtype != torch.float32:
            raise BadInput(f"{path} holds {tensor.dtype} {list(tensor.shape)}; wanted torch.float32 {wanted}")
        if not tensor.isfinite().all():
            raise BadInput(f"{path} holds NaN or infinity; wanted finite numbers")
        return tensor.detach()

    def checks(self) -> Sequence[Check]:
        checks = [Check("finite_and_shaped", "Latents are finite float32, of the right shape.", self._check_tensors)]
        if self.settings.precision != "float32":
            description = f"The relative error against float32 is at most {MAX_PRECISION_ERROR:.0%}."
            checks.append(Check("close_to_float32", description, self._check_precision))
        return checks

    def _check_tensors(self, built: Built) -> None:
        try:
            for part in self.cameras:
                self._load(built.output(part), built.counts(part)["frames"])
        except BadInput as error:
            raise CheckFailed(str(error)) from None

    def _check_precision(self, built: Built) -> Mapping[str, float] | None:
        measured = [built.facts(part).get("precision_error") for part in self.cameras]
        worst = max((error for error in measured if error is not None), default=None)
        if worst is not None and worst > MAX_PRECISION_ERROR:
            raise CheckFailed(
                f"episode {built.id}: {self.settings.precision} is {worst:.1%} off float32; "
                f'wanted at most {MAX_PRECISION_ERROR:.0%}. Set precision = "float32"'
            )
        return None if worst is None else {"relative_error": worst}

    def preview(self, item: Item[Episode], built: Built) -> Picture:
        from robo_assets.media.video.resize import resized

        images: list[Pixels] = []
        for part, camera in self.cameras.items():
            with closing(self._raw_frames(item.source, camera)) as frames:
                images.append(next(resized(frames, self.settings.size)))
            channels = self._load(built.output(part), self.frames_in(item.source))[0, :4].numpy()
            images += map(_as_grey, channels)
        caption = f"Episode {item.id}: each camera's first frame beside its latent channels"
        sheet = tile(images, columns=len(images) // len(self.cameras), height=96)
        return still(sheet, f"{caption} ({self.notice})" if self.notice else caption)

    def columns(self) -> Sequence[Column]:
        shape = "float32 [frames, channels, {}, {}]".format(*(side // 8 for side in self.settings.size))
        return [Column(f"{camera}{self.suffix}", shape, key) for camera, key in enumerate(self.settings.cameras)]

    def estimate_bytes(self, item: Item[Episode]) -> int:
        return self.frames_in(item.source) * len(self.cameras) * self._frame_bytes

    def estimate_cpu_seconds(self, item: Item[Episode]) -> float:
        return self.frames_in(item.source) * len(self.cameras) * self._frame_seconds

    @cached_property
    def _frame_bytes(self) -> int:
        return 4 * math.prod(vae_source.latent_shape(self.settings.vae, self.settings.size))

    @cached_property
    def _frame_seconds(self) -> float:
        return vae_source.cpu_seconds_per_frame(self.settings.vae, self.settings.size)


def _as_grey(channel: np.ndarray) -> Pixels:
    levels = np.interp(channel, (channel.min(), channel.max()), (0, 255)).astype(np.uint8)
    return np.dstack([levels.repeat(8, axis=0).repeat(8, axis=1)] * 3)
