"""What a model that turns frames into latents tells the rest. Devices, batches and receipts are not its concern."""

from __future__ import annotations

import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_file, hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.own_code import CODE, code_hash
from robo_assets.media.images.fitting import Size

if TYPE_CHECKING:
    from torch import Tensor, nn


class Encoder(ABC):
    """Frames are RGB in [-1, 1], [frames, 3, height, width]. Latents are [frames, channels, height, width].

    Every plan makes one, so the constructor loads no weights.
    """

    channels: int
    shrink: int = 8
    """A frame's side over a latent's."""
    frames_per_latent: int = 1
    """Above 1 it is causal: a clip's first frame makes a latent alone, and then each group of this many."""
    patch: int = 1
    """A latent's sides must be multiples of this, for the model that is trained on it."""
    files: Sequence[str | Path] = ()
    """Its weights. Latents are stale once one of these changes, or the class's code."""

    @abstractmethod
    def load(self) -> nn.Module:
        """A float32 module from frames to latents.

        A causal one also gets a dict, empty at a clip's start, for what it carries from call to call. It is called
        with the first frame, and then with whole groups.
        """

    def finish(self, output: Tensor, noise_seed: int | None) -> Tensor:
        """From a whole clip's output, in float32 on the CPU, to what is stored."""
        return output

    def decode(self, latents: Tensor) -> Tensor | None:
        """A clip's first stored latent back to a frame, for previews and checks. None if it has no decoder."""
        return None

    def tune(self, model: nn.Module, on_gpu: bool, compiles: bool) -> None:
        """Lays the loaded module out for speed."""
        return

    def flops(self, size: Size) -> float:
        """Per frame, for a plan's estimate."""
        return 0

    def recipe(self, cache: ListingCache) -> dict[str, Any]:
        """Its identity in a recipe, the same wherever it is stored."""
        source = hash_file(inspect.getfile(type(self)))
        weights = cache.get("vae-files", self.files, None, list[str], lambda: list(map(hash_file, self.files)))
        return {"vae": hash_value([type(self).__qualname__, source, weights]), CODE: code_hash(type(self))}

    def latent_shape(self, size: Size) -> tuple[int, int, int]:
        return self.channels, size[0] // self.shrink, size[1] // self.shrink

    def require_fit(self, size: Size, subject: str, setting: str) -> None:
        """Some models would drop the odd rows and columns without a word."""
        unit = self.shrink * self.patch
        if size[0] % unit or size[1] % unit:
            nearest = [max(1, (side + unit // 2) // unit) * unit for side in size]
            raise UsageError(
                f"{subject} would be encoded at {list(size)}, and this VAE needs sides that are multiples of {unit}; "
                f"the nearest `{setting}` that fits is {nearest}"
            )
