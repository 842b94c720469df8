"""Fetches just the files that are wanted of a model on the Hugging Face hub."""

import errno
from collections.abc import Callable, Collection
from pathlib import Path

from robo_assets.engine.errors import RunFailed

_TIMEOUT_SECONDS = 30


class NotServed(Exception):
    """The message is the cause, for a caller who adds the remedy."""


def fetch(
    repository: str, noun: str, choose: Callable[[Collection[str]], list[str] | None], only_first: bool = False
) -> list[Path] | None:
    """The files that `choose` takes from the listing: a pipeline also holds gigabytes of others, in several formats."""
    from huggingface_hub import model_info, snapshot_download

    try:
        listed = {file.rfilename for file in model_info(repository, timeout=_TIMEOUT_SECONDS).siblings or ()}
        if not (names := choose(listed)):
            return None
        folder = snapshot_download(repository, allow_patterns=names[:1] if only_first else names)
    except Exception as error:  # The client's errors share no base class: some are its HTTP library's.
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
            raise RunFailed(f"cannot store the {noun} {repository}: {error}; set HF_HOME to another folder") from None
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        no_folder = "there is no such folder (a relative path starts at the settings file's)"
        raise NotServed(f"{no_folder}, and the hub did not give a model of that name: {cause}") from None
    return [Path(folder, name) for name in names]
