"""Tells a damaged Parquet or Arrow file from a failing machine."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa

from robo_assets.engine.errors import BadInput


@contextmanager
def arrow_damage(path: Path) -> Iterator[None]:
    """Turns Arrow's complaints about a file's content into `BadInput`, and lets those about the machine through."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        # Arrow calls damaged pages an OSError too, but only the system's own carry an errno.
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise BadInput(f"{path} is unfinished or damaged: {cause}") from None
