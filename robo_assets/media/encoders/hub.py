"""A model's files on the Hugging Face hub, asked for by name as diffusers and transformers do.

Nothing is listed: mirrors and caches serve files and no listing, and a pipeline holds gigabytes that are not wanted.
"""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import BadInput, RunFailed
from robo_assets.engine.files import read_text

_TIMEOUT_SECONDS = 30
# Mirrors answer 403 for what they lack, and the hub 401 for a repository that is not there.
_NOT_THERE = (401, 403, 404)


class NotServed(Exception):
    """The message is the cause, for a caller who adds the remedy."""


class Repository:
    def __init__(self, name: str, noun: str) -> None:
        self._name, self._noun = name, noun
        self._found: dict[str, bool] = {}
        self._refusal: Exception | None = None

    def has(self, file: str) -> bool:
        from huggingface_hub import get_hf_file_metadata, hf_hub_url
        from huggingface_hub.errors import HfHubHTTPError

        if file not in self._found:
            with self._explaining():
                try:
                    get_hf_file_metadata(hf_hub_url(self._name, file), timeout=_TIMEOUT_SECONDS)
                    self._found[file] = True
                except HfHubHTTPError as error:
                    if error.response.status_code not in _NOT_THERE:
                        raise
                    self._found[file], self._refusal = False, error
        return self._found[file]

    def download(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        with self._explaining():
            return Path(hf_hub_download(self._name, file, etag_timeout=_TIMEOUT_SECONDS))

    def fetch(self, files: list[str] | None, only_first: bool) -> list[Path] | None:
        """Where the files are, or will be. None for a repository that is there and lacks them."""
        if not files:
            if self._refusal and not any(self._found.values()):
                raise _not_served(self._refusal)
            return None
        folder = str(self.download(files[0])).removesuffix(files[0])
        return [Path(folder, file) if only_first else self.download(file) for file in files]

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The client's errors share no base class: some are its HTTP library's.
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
                remedy = "set HF_HOME to another folder"
                raise RunFailed(f"cannot store the {self._noun} {self._name}: {error}; {remedy}") from None
            raise _not_served(error) from None


def read_config(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(file, max_mib=1)))
    except BadInput as error:
        raise RunFailed(str(error)) from None
    except (ValueError, TypeError, RecursionError) as error:
        raise RunFailed(f"{file} is not a model's config: {error}") from None


def _not_served(error: Exception) -> NotServed:
    cause = str(error).strip().partition("\n")[0] or type(error).__name__
    no_folder = "there is no such folder (a relative path starts at the settings file's)"
    return NotServed(f"{no_folder}, and the hub did not give a model of that name: {cause}")
