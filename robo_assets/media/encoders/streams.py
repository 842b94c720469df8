"""Keeps one device busy with a causal model, which takes each clip in order and carries activations along it."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor

from robo_assets.media.encoders.batches import enough_memory

# Enough clips take turns to hide their decoding. Each more holds its activations on the device.
_CLIPS_AT_ONCE = 4


class Streams:
    """`prepare` takes uint8 frames from the host to the model's input. It and `model` run on one thread."""

    def __init__(
        self, prepare: Callable[[Tensor], Tensor], model: Callable[[Tensor, dict[str, Any]], Tensor], batch_size: int
    ) -> None:
        self.batch_size = batch_size
        self.thread = ThreadPoolExecutor(1, "vae")
        self._prepare, self._model = prepare, model
        self._turns = threading.Semaphore(_CLIPS_AT_ONCE)

    def run(self, chunks: Iterable[Tensor]) -> Tensor:
        """A whole clip's output, on the host. Decoding runs one chunk ahead of the model."""
        carried: dict[str, Any] = {}
        outputs: list[Future[Tensor]] = []
        with self._turns, enough_memory("encode frames of this size; lower `batch_size` or `latent_size`"):
            for chunk in chunks:
                if outputs:
                    outputs[-1].result()
                outputs.append(self.thread.submit(self._step, chunk, carried))
            return torch.cat([output.result() for output in outputs]).cpu()

    def _step(self, frames: Tensor, carried: dict[str, Any]) -> Tensor:
        with torch.inference_mode():
            return self._model(self._prepare(frames), carried)
