"""Clips of uint8 frames to scaled VAE latents, on the first visible GPU or else the CPU."""

import copy
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.workers import devices
from robo_assets.media.encoders.batches import Batcher, enough_memory
from robo_assets.media.encoders.vae_files import STAND_IN
from robo_assets.media.encoders.vae_model import Posterior, load_posterior, normaliser, use_channels_last_norms

Frame = NDArray[np.uint8]

# A CPU is fastest while a batch's activations stay near its caches; a GPU needs a batch that fills it.
_CPU_BATCH = 1
_GPU_BATCH = 32
_STAND_IN_BATCH = 4
_FRAMES_COMPARED = 2
_LOG_VARIANCE_RANGE = (-30.0, 20.0)  # As in diffusers' posterior.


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
        self.device = _usable_device()
        self._size, self._precision = (size[0], size[1]), precision
        self._dtype: torch.dtype = getattr(torch, precision)
        on_gpu = self.device.type == "cuda"
        with enough_memory("hold the VAE"):
            exact = load_posterior(vae).to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            self._exact: Posterior | None = None if self._dtype == torch.float32 else copy.deepcopy(exact)
        self._normalise = normaliser(vae, exact.scaling_factor)
        self._precision_error: float | None = None
        self._comparing = threading.Lock()
        model = exact.to(self._dtype)
        if on_gpu:
            torch.backends.cudnn.benchmark = True
            if not compile:
                use_channels_last_norms(model)
        default = _GPU_BATCH if on_gpu else _STAND_IN_BATCH if vae == STAND_IN else _CPU_BATCH
        self.batcher = Batcher(
            partial(_model_input, device=self.device, size=self._size, dtype=self._dtype),
            torch.compile(model, dynamic=False) if compile else model,
            batch_size or default,
            pad=on_gpu or compile,
        )

    def encode(self, frames: Iterable[Frame], noise_seed: int | None) -> EncodedClip:
        """`frames` are RGB, all of one size. The draw depends on `noise_seed` alone; None gives the posterior mean."""
        frames = iter(frames)
        first = [frame.copy() for frame in islice(frames, _FRAMES_COMPARED)]
        if not first:
            raise ValueError("a clip needs at least one frame")
        with self.batcher.feeding():
            chunks = [self.batcher.submit(chunk) for chunk in self._chunks(chain(first, frames))]
        mean, log_variance = torch.cat([chunk.result() for chunk in chunks]).contiguous().chunk(2, dim=1)
        latents = mean
        if noise_seed is not None:
            noise = torch.randn(mean.shape, generator=torch.Generator().manual_seed(noise_seed))
            latents = mean + torch.exp(0.5 * log_variance.clamp(*_LOG_VARIANCE_RANGE)) * noise
        if not latents.isfinite().all():
            advice = 'try `precision = "bfloat16"`' if self._precision == "float16" else "its weights may be damaged"
            raise RunFailed(f"the VAE gave latents that are not finite in {self._precision}; {advice}")
        self._compare_once(first, mean)
        return EncodedClip(self._normalise(latents).contiguous(), self._precision_error)

    def _chunks(self, frames: Iterator[Frame]) -> Iterator[Tensor]:
        for first in frames:
            length = self.batcher.batch_size
            # Pinned, so that the copy to the device runs beside its work.
            chunk = torch.empty((length, *first.shape), dtype=torch.uint8, pin_memory=self.device.type == "cuda")
            slots, filled = chunk.numpy(), 0
            for frame in chain([first], islice(frames, length - 1)):
                slots[filled] = frame
                filled += 1
            yield chunk[:filled]

    def _compare_once(self, frames: list[Frame], mean: Tensor) -> None:
        with self._comparing:
            if self._exact is not None:
                with enough_memory("compare with float32"):
                    exact = self.batcher.thread.submit(self._exact_mean, self._exact, frames).result()
                self._precision_error = float((mean[: len(frames)] - exact).norm() / exact.norm())
                self._exact = None

    def _exact_mean(self, model: Posterior, frames: list[Frame]) -> Tensor:
        # Left alone, a GPU's float32 convolutions round to TF32.
        with torch.inference_mode(), torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            moments: Tensor = model(_model_input(torch.from_numpy(np.stack(frames)), self.device, self._size))
        return moments.chunk(2, dim=1)[0].cpu()


def _usable_device() -> torch.device:
    """A worker that was given a GPU has one CPU thread, so it must never fall back to that."""
    if not (torch.cuda.is_available() or devices.visible_devices()):
        return torch.device("cpu")
    try:
        # A real kernel: a wheel may know the driver and still hold no code for this GPU.
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise RunFailed(
            f"the driver shows a GPU that torch {torch.__version__} cannot use: {cause}. Install a CUDA build of torch "
            'that suits the driver and the GPU, or update the driver; CUDA_VISIBLE_DEVICES="" runs on the CPU'
        ) from None
    return torch.device("cuda")


def _model_input(
    frames: Tensor, device: torch.device, size: tuple[int, int], dtype: torch.dtype = torch.float32
) -> Tensor:
    """Scaled to [-1, 1] and then stretched, in that order, as the published latents were."""
    scaled = frames.to(device, non_blocking=True).permute(0, 3, 1, 2).float().div_(255).mul_(2).sub_(1)
    if scaled.shape[2:] != size:
        scaled = torch.nn.functional.interpolate(scaled, size=size, mode="bilinear", align_corners=False)
    return scaled.to(dtype)
