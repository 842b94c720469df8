"""The `latents` step: each segment of each camera through a causal VAE. It knows neither text nor numbering."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import chain, islice, starmap
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import Filtered
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.state.layout import file_name
from robo_assets.engine.step import ANY_PART, Built, Column, Item, Job, Part, Upstream
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.outputs.lingbot.segments import frame_ids, segments_of
from robo_assets.episodes.outputs.pixels import kept_cameras, pixel_recipe
from robo_assets.episodes.record import View
from robo_assets.episodes.rows import Rows
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.episodes.take import Take
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.latent_step import LatentStep
from robo_assets.media.encoders.vae_files import STAND_IN, WAN_STAND_IN
from robo_assets.media.images.fitting import Size
from robo_assets.media.images.pictures import Pixels

if TYPE_CHECKING:
    from torch import Tensor

_SUFFIX = ".latents.pt"


class Latents(LatentStep[Take]):
    description = "Each camera's frames as a causal VAE's normalised means, a clip for each instruction of an episode."
    version = 1

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        assert settings.vae
        super().__init__(WAN_STAND_IN if settings.vae == STAND_IN else settings.vae, settings, cache)
        self.settings, self._filters = settings, Filters(settings)

    def size(self, camera: str, view: View) -> Size:
        """What the VAE sees."""
        asked = self.settings.latent_size
        own = asked.get(camera) if isinstance(asked, dict) else asked
        return own or self.settings.size or (view.height, view.width)

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        asked, shared = (
            self.settings.latent_size,
            self.model_recipe() | pixel_recipe(self.settings, "latent_frame_step"),
        )
        sizes = {ANY_PART: None, **asked} if isinstance(asked, dict) else {ANY_PART: asked}
        return {part: shared | {"latent_size": size} for part, size in sizes.items()}

    def describe(self, item: Item[Take], upstream: Upstream) -> Mapping[str, Part]:
        rows, digests = self._filters.kept_rows(upstream), upstream[Rows.name].facts()["cameras"]
        bounds = [[segment.start, segment.end] for segment in segments_of(self._filters, upstream)]
        parts = {}
        for name, view in item.source.member.schema.cameras.items():
            values = {"pictures": digests.get(name), "rows": [rows.start, rows.stop], "segments": bounds}
            values |= {"swap_colours": view.swap_colours, "flip": view.flip}
            parts[name] = Part((), values, (f"{item.source.folder}/{file_name(name)}{_SUFFIX}",))
        return parts

    def build(self, job: Job[Take]) -> None:
        settings, values = self.settings, next(iter(job.parts.values())).values
        stride, group = settings.latent_frame_step, self.model.frames_per_latent
        clips = {
            (start, end): ids for start, end in values["segments"] if (ids := frame_ids(start, end, stride, group))
        }
        if not clips:
            raise Filtered(f"no instruction lasts the {group * stride + 1} rows that latents need")
        views = job.item.source.member.schema.cameras
        with kept_cameras(job, self._filters) as cameras:
            for name, camera in cameras.items():
                size, frames = self.size(name, views[name]), camera.frames(list(chain(*clips.values())))
                latents = (self.encode(job, name, islice(frames, len(ids)), size, None) for ids in clips.values())
                torch_files.save([latent.bfloat16() for latent in latents], job.output(name))
                job.record(name, size=size, clips=[[*bounds, len(ids)] for bounds, ids in clips.items()])
                job.count(name, frames=sum(map(len, clips.values())))

    def first_latent(self, built: Built, part: str) -> tuple[Tensor, Pixels]:
        from robo_assets.media.video.reader import Clip, read_frames

        video = built.out / f"{built.path(part).removesuffix(_SUFFIX)}.mp4"
        first, rows = built.facts(part)["clips"][0][0], built.receipts[part].values["segments"][-1][1]
        with closing(read_frames(Clip(video, rows))) as frames:
            return torch_files.load(built.output(part))[0][:1], next(islice(frames, first, None))

    def estimate_frames(self, item: Item[Take]) -> Mapping[Size, int]:
        frames = item.source.ref.rows // (self.settings.frame_step * self.settings.latent_frame_step)
        sizes = Counter(starmap(self.size, item.source.member.schema.cameras.items()))
        return {size: cameras * frames for size, cameras in sizes.items()}

    def columns(self) -> Sequence[Column]:
        return [Column(f"<camera>{_SUFFIX}", "bfloat16 [frames, channels, height, width]", "A tensor per segment.")]
