"""The device that a worker's model runs on."""

import torch

from robo_assets.engine.errors import RunFailed
from robo_assets.engine.workers import devices


def usable_device() -> torch.device:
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
