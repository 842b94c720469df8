"""The `latents` step: each camera's raw frames through the VAE. It never encodes the resized videos."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import BadInput, CheckFailed, UsageError
from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Built, Check, Column, Job
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.ctrl_world.cameras import CAMERA, NumberedCameras, Values, frames_of_one_size
from robo_assets.episodes.outputs.ctrl_world.layout import LATENTS, VIDEOS, episode_number, media_path
from robo_assets.episodes.outputs.output import Datasets
from robo_assets.episodes.record import Camera
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.latent_step import LatentStep
from robo_assets.media.encoders.vae_source import DEFAULT_VAE
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from torch import Tensor


class CtrlWorldLatents(NumberedCameras, LatentStep[ListedEpisode]):
    description = "Each camera's frames as VAE latents, which is what the world model trains on."
    version = 1
    media = LATENTS

    def __init__(self, settings: EpisodeSettings, cache: ListingCache, datasets: Datasets, draws_by_id: bool) -> None:
        """The posterior draw goes by the camera's digest, so that a linked file equals a built one, or by the id."""
        self._draws_by_id = draws_by_id
        NumberedCameras.__init__(self, settings, datasets)
        LatentStep.__init__(self, settings.vae or DEFAULT_VAE, settings, cache)

    def require_fit(self, size: Size) -> None:
        self._require_image_vae()
        self.model.require_fit(size, "each camera", "size")

    def _require_image_vae(self) -> None:
        group = self.model.frames_per_latent
        if group > 1:
            raise UsageError(f"{self.vae} makes a latent of {group} frames, and Ctrl-World needs one for each frame")

    def recipe(self, camera: str | None) -> dict[str, Any]:
        self._require_image_vae()  # A run from the UI asks for no warnings.
        draws = self.settings.sample_posterior
        own = {"sample_posterior": draws, "seed": self.settings.seed if draws else None}
        return super().recipe(camera) | self.model_recipe() | own

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        name, size = self.camera_name(job, part), self.size(job.parts[part].values)
        drawn_by = episode_number(job.item.id) if self._draws_by_id else job.parts[part].values["pictures"]
        seed = int(hash_value([self.settings.seed, drawn_by, name])[:15], 16)
        frames = frames_of_one_size(self.fitted(job, part, camera), name)
        latents = self.encode(job, part, frames, size, seed if self.settings.sample_posterior else None)
        torch_files.save(latents, job.output(part))
        job.count(part, frames=len(latents))

    def adopt(self, job: Job[ListedEpisode], part: str) -> None:
        job.count(part, frames=len(self._load(job.output(part), job.parts[part].values)))

    def _load(self, path: Path, values: Values) -> Tensor:
        """`BadInput` unless the file is what the trainer expects."""
        import torch

        tensor = torch_files.load(path)
        wanted = [self.frames(values), *self.model.latent_shape(self.size(values))]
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

        path = built.output(part)
        latents = self._load(path, built.receipts[part].values)
        video = built.out / media_path(VIDEOS, int(path.parent.name), int(part.removeprefix(CAMERA)))
        with closing(read_frames(Clip(video, len(latents)))) as frames:
            return latents[:1], next(frames)

    def columns(self) -> Sequence[Column]:
        size = self.settings.framing().size
        sides = [side // 8 for side in size] if size else ["height", "width"]
        return self.camera_columns("float32 [frames, channels, {}, {}]".format(*sides))
