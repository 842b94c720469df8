"""Files that `torch.load` reads. torch is imported on first use."""

import io
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput


def save(value: object, path: Path) -> None:
    import torch

    data = io.BytesIO()
    # Through memory: torch would store a path's name in the file, and hide a full disk behind its own error.
    torch.save(value, data)
    path.write_bytes(data.getbuffer())


def load(path: Path) -> Any:
    """Tensors and plain values only."""
    import torch

    data = io.BytesIO(path.read_bytes())
    try:
        return torch.load(data, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # The bytes are in memory, so whatever torch raises is about them.
        raise BadInput(f"{path} is not a tensor file ({type(error).__name__})") from None
