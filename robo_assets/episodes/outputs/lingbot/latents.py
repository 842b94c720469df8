"""The `latents` step: each segment of each camera through a causal VAE. It knows neither text nor numbering."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import chain, islice, starmap
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import Filtered
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Built, Column, Item, Job, Upstream
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lingbot.segments import frame_ids, segments_of
from robo_assets.episodes.outputs.media import MediaStep
from robo_assets.episodes.record import Camera, View
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.latent_step import LatentStep
from robo_assets.media.encoders.vae_files import STAND_IN, WAN_STAND_IN
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from torch import Tensor


class Latents(MediaStep, LatentStep[ListedEpisode]):
    description = "Each camera's frames as a causal VAE's normalised means, a clip for each instruction of an episode."
    version = 1
    suffix = ".latents.pt"

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        assert settings.vae
        MediaStep.__init__(self, settings)
        LatentStep.__init__(self, WAN_STAND_IN if settings.vae == STAND_IN else settings.vae, settings, cache)

    def size(self, camera: str, view: View) -> Size:
        """What the VAE sees."""
        return self._latent_size(camera) or self.settings.frame_size(camera, view)

    def _latent_size(self, camera: str | None) -> Size | None:
        asked = self.settings.latent_size
        return asked.get(camera or "") if isinstance(asked, dict) else asked

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        asked = self.settings.latent_size
        return {**super().recipes(), **{name: self.recipe(name) for name in (asked if isinstance(asked, dict) else ())}}

    def recipe(self, camera: str | None) -> dict[str, Any]:
        own = {"latent_frame_step": self.settings.latent_frame_step, "latent_size": self._latent_size(camera)}
        return self.model_recipe() | super().recipe(camera) | own

    def camera_values(self, item: Item[ListedEpisode], upstream: Upstream) -> dict[str, dict[str, Any]]:
        cameras = super().camera_values(item, upstream)
        bounds = [[segment.start, segment.end] for segment in segments_of(self.filters, upstream)]
        return {name: values | {"segments": bounds} for name, values in cameras.items()}

    def write(self, job: Job[ListedEpisode], part: str, camera: Camera) -> None:
        stride, group = self.settings.latent_frame_step, self.model.frames_per_latent
        segments = {
            (start, end): frame_ids(start, end, stride, group) for start, end in job.parts[part].values["segments"]
        }
        clips = {bounds: ids for bounds, ids in segments.items() if ids}
        if not clips:
            raise Filtered(f"no instruction lasts the {group * stride + 1} rows that latents need")
        size = self.size(part, job.item.source.member.schema.cameras[part])
        frames = camera.frames(list(chain(*clips.values())))
        latents = (self.encode(job, part, islice(frames, len(ids)), size, None) for ids in clips.values())
        torch_files.save([latent.bfloat16() for latent in latents], job.output(part))
        job.record(part, size=size, clips=[[*bounds, len(ids)] for bounds, ids in clips.items()])
        job.count(part, frames=sum(map(len, clips.values())))

    def first_latent(self, built: Built, part: str) -> tuple[Tensor, Pixels]:
        from robo_assets.media.video.reader import Clip, read_frames

        video = built.out / f"{built.path(part).removesuffix(self.suffix)}.mp4"
        first, rows = built.facts(part)["clips"][0][0], built.receipts[part].values["segments"][-1][1]
        with closing(read_frames(Clip(video, rows))) as frames:
            return torch_files.load(built.output(part))[0][:1], next(islice(frames, first, None))

    def estimate_frames(self, item: Item[ListedEpisode]) -> Mapping[Size, int]:
        frames = item.source.ref.rows // (self.settings.frame_step * self.settings.latent_frame_step)
        sizes = Counter(starmap(self.size, item.source.member.schema.cameras.items()))
        return {size: cameras * frames for size, cameras in sizes.items()}

    def columns(self) -> Sequence[Column]:
        return [Column(f"<camera>{self.suffix}", "bfloat16 [frames, channels, height, width]", "A tensor per segment.")]
