"""The `text_embeddings` step, as Wan's pipelines and LingBot-VA's server embed a prompt."""

from __future__ import annotations

import html
from typing import TYPE_CHECKING

from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import Item, Upstream
from robo_assets.episodes.filters import Filters
from robo_assets.episodes.listed import ListedEpisode
from robo_assets.episodes.outputs.lingbot.segments import segments_of
from robo_assets.episodes.settings import EpisodeSettings
from robo_assets.media.encoders.text_step import TextStep

if TYPE_CHECKING:
    from torch import Tensor


class WanTexts(TextStep[ListedEpisode]):
    most_tokens = 512

    def __init__(self, settings: EpisodeSettings, cache: ListingCache) -> None:
        super().__init__(settings, cache)
        self._filters = Filters(settings)

    def instructions(self, item: Item[ListedEpisode], upstream: Upstream) -> list[str]:
        """With the empty one, which the trainer puts in place of a share of them."""
        return ["", *(segment.text for segment in segments_of(self._filters, upstream))]

    def file(self, item: Item[ListedEpisode]) -> str:
        return f"{item.source.folder}/texts.pt"

    def prompt(self, instruction: str) -> str:
        import ftfy

        return " ".join(html.unescape(html.unescape(ftfy.fix_text(instruction))).split())


def padded(embedding: Tensor) -> Tensor:
    import torch

    return torch.nn.functional.pad(embedding, (0, 0, 0, WanTexts.most_tokens - len(embedding)))
