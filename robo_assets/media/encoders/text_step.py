"""The `text_embeddings` step: each item's instructions through a T5 encoder, and each distinct one only once."""

from __future__ import annotations

import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

from robo_assets.engine.hashing import hash_value
from robo_assets.engine.listing_cache import ListingCache
from robo_assets.engine.step import WHOLE, Built, Column, Item, Job, Part, Step, T, Upstream
from robo_assets.media.encoders import torch_files
from robo_assets.media.encoders.settings import TextSettings
from robo_assets.media.encoders.text_files import text_recipe
from robo_assets.media.encoders.vae_files import STAND_IN

if TYPE_CHECKING:
    from torch import Tensor

    from robo_assets.media.encoders.text_model import TextModel


class TextStep(Step[T]):
    """An item's file is a copy from the cache, so that it can be retired, verified and held as any other."""

    name = "text_embeddings"
    description = "Each distinct instruction through the text encoder, once."
    version = 1
    tools = ("pytorch",)
    gpu = True
    most_tokens: ClassVar[int]

    def __init__(self, settings: TextSettings, cache: ListingCache) -> None:
        assert settings.text_encoder
        self._name, self._precision, self._cache = settings.text_encoder, settings.text_precision, cache

    @abstractmethod
    def instructions(self, item: Item[T], upstream: Upstream) -> list[str]: ...

    @abstractmethod
    def file(self, item: Item[T]) -> str:
        """Relative to `out`."""

    def prompt(self, instruction: str) -> str:
        """What the trainer would hand to the tokenizer."""
        return instruction

    @property
    def notice(self) -> str | None:
        return "made with the stand-in text encoder: not for training" if self._name == STAND_IN else None

    def recipes(self) -> Mapping[str, Mapping[str, Any]]:
        return {WHOLE: self._recipe}

    def describe(self, item: Item[T], upstream: Upstream) -> Mapping[str, Part]:
        return {WHOLE: Part((), {"instructions": sorted({*self.instructions(item, upstream)})}, (self.file(item),))}

    def prepare(self) -> None:
        self._turn = threading.Lock()

    def build(self, job: Job[T]) -> None:
        import torch

        remembered, embeddings = ListingCache(self._cache.folder / "texts", writable=True), {}
        for instruction in job.parts[WHOLE].values["instructions"]:
            prompt = self.prompt(instruction)
            embed = partial(self._embed, prompt)
            with self._turn:
                key = [self.version, self._recipe]
                tokens, data = remembered.get(hash_value(prompt), (), key, tuple[int, bytes], embed)
            embeddings[instruction] = torch.frombuffer(bytearray(data), dtype=torch.bfloat16).view(tokens, -1)
        torch_files.save(embeddings, job.output())
        job.record(model=self._name)

    def columns(self) -> Sequence[Column]:
        return [Column("<instruction>", "bfloat16 [tokens, width]", "The last hidden state, without padding.")]

    def _embed(self, prompt: str) -> tuple[int, bytes]:
        import torch

        states = self._model.embed(prompt, self.most_tokens)
        return len(states), states.view(torch.int16).numpy().tobytes()

    @cached_property
    def _recipe(self) -> dict[str, Any]:
        return {"text_encoder": text_recipe(self._name, self._cache), "text_precision": self._precision}

    @cached_property
    def _model(self) -> TextModel:
        """Gigabytes, which an episode that brings no new instruction does without."""
        from robo_assets.media.encoders.text_model import TextModel

        return TextModel(self._name, self._precision)


def embeddings_of(built: Built) -> dict[str, Tensor]:
    """By instruction, from what the step wrote."""
    return dict(torch_files.load(built.output()))


def embedding_key(built: Built, instruction: str) -> str:
    """Stands for one embedding, whichever item's file it is taken from."""
    return hash_value([built.receipts[WHOLE].recipe, instruction])
