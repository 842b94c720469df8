"""Runs any `Encoder` over clips of uint8 frames, on the first visible GPU or else the CPU."""

import copy
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from robo_assets.engine.errors import RunFailed
from robo_assets.media.encoders.batches import Batcher, enough_memory
from robo_assets.media.encoders.device import usable_device
from robo_assets.media.encoders.streams import Streams
from robo_assets.media.encoders.vae_source import STAND_IN, encoder_of

Frame = NDArray[np.uint8]

# A CPU is fastest while a batch's activations stay near its caches; a GPU needs a batch that fills it.
_CPU_BATCH = 1
_GPU_BATCH = 32
_STAND_IN_BATCH = 4


@dataclass(frozen=True)
class EncodedClip:
    tensor: Tensor
    """float32 [frames, channels, height, width], shifted and scaled as the VAE's config says."""
    precision_error: float | None
    """In reduced precision, the posterior mean's relative error against float32 on this encoder's first frames."""


class LatentEncoder:
    """Call `encode` from several threads: each decodes its own clip while the device works on all of them."""

    def __init__(
        self,
        vae: str,
        size: tuple[int, int],
        precision: str = "float32",
        batch_size: int | None = None,
        compile: bool = False,
    ) -> None:
        self.device, self._encoder = usable_device(), encoder_of(vae)
        self._size, self._precision = (size[0], size[1]), precision
        dtype: torch.dtype = getattr(torch, precision)
        on_gpu, self._group = self.device.type == "cuda", self._encoder.frames_per_latent
        with enough_memory("hold the VAE"):
            model = self._encoder.load().eval().requires_grad_(False).to(self.device)
            self._exact = None if dtype == torch.float32 else copy.deepcopy(model)
            self._encoder.tune(model.to(dtype), on_gpu, compile)
        self._precision_error: float | None = None
        self._comparing = threading.Lock()
        if on_gpu:
            torch.backends.cudnn.benchmark = True
        prepare = partial(_model_input, device=self.device, size=self._size, dtype=dtype)
        run = torch.compile(model, dynamic=False) if compile else model
        self.batcher: Batcher | Streams
        if self._group > 1:
            self.batcher = Streams(prepare, run, max(1, (batch_size or 0) // self._group) * self._group)
        else:
            on_cpu = _STAND_IN_BATCH if vae == STAND_IN else _CPU_BATCH
            default = _GPU_BATCH if on_gpu else on_cpu
            self.batcher = Batcher(prepare, run, batch_size or default, pad=on_gpu or compile)

    def encode(self, frames: Iterable[Frame], noise_seed: int | None) -> EncodedClip:
        """`frames` are RGB, all of one size. The draw depends on `noise_seed` alone; None gives the posterior mean."""
        frames = iter(frames)
        first = [frame.copy() for frame in islice(frames, 1 + self._group)]
        if not first:
            raise ValueError("a clip needs at least one frame")
        output = self.batcher.run(self._chunks(chain(first, frames))).float().contiguous()
        latents = self._encoder.finish(output, noise_seed).contiguous()
        wanted = self._encoder.latent_shape(self._size)
        if latents.shape[1:] != wanted:
            found = list(latents.shape[1:])
            raise RunFailed(f"the encoder gave latents of {found}; its `channels` and `shrink` say {list(wanted)}")
        if not latents.isfinite().all():
            advice = 'try `precision = "bfloat16"`' if self._precision == "float16" else "its weights may be damaged"
            raise RunFailed(f"the VAE gave latents that are not finite in {self._precision}; {advice}")
        self._compare_once(first, output)
        return EncodedClip(latents, self._precision_error)

    def _chunks(self, frames: Iterator[Frame]) -> Iterator[Tensor]:
        for number, first in enumerate(frames):
            is_alone = self._group > 1 and not number
            length = 1 if is_alone else self.batcher.batch_size
            # Pinned, so that the copy to the device runs beside its work.
            chunk = torch.empty((length, *first.shape), dtype=torch.uint8, pin_memory=self.device.type == "cuda")
            slots, filled = chunk.numpy(), 0
            for frame in chain([first], islice(frames, length - 1)):
                slots[filled] = frame
                filled += 1
            if filled % self._group and not is_alone:
                raise ValueError(f"a clip needs {self._group}n + 1 frames, and has {filled % self._group} more")
            yield chunk[:filled]

    def _compare_once(self, frames: list[Frame], output: Tensor) -> None:
        with self._comparing:
            if self._exact is not None:
                with enough_memory("compare with float32"):
                    exact = self.batcher.thread.submit(self._exact_output, self._exact, frames).result()
                found, wanted = (each[: len(exact), : self._encoder.channels] for each in (output, exact))
                self._precision_error = float((found - wanted).norm() / wanted.norm())
                self._exact = None

    def _exact_output(self, model: nn.Module, frames: list[Frame]) -> Tensor:
        scaled = _model_input(torch.from_numpy(np.stack(frames)), self.device, self._size)
        carried: dict[str, object] = {}
        # Left alone, a GPU's float32 convolutions round to TF32.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            if self._group == 1:
                return torch.as_tensor(model(scaled)).cpu()
            return torch.cat([model(part, carried) for part in (scaled[:1], scaled[1:]) if len(part)]).cpu()


def _model_input(
    frames: Tensor, device: torch.device, size: tuple[int, int], dtype: torch.dtype = torch.float32
) -> Tensor:
    """Scaled to [-1, 1] and then stretched, in that order, as the published latents were."""
    scaled = frames.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255).mul_(2).sub_(1)
    if scaled.shape[2:] != size:
        scaled = torch.nn.functional.interpolate(scaled, size=size, mode="bilinear", align_corners=False)
    return scaled.to(dtype)
