"""The ways work can end badly. Bad input costs one item; everything else stops the run."""

import errno
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

_LONGEST_LIST = 160


class BadInput(Exception):
    """Rejects one item. The message names the file, the value found and the value wanted."""


class Unreachable(BadInput):
    """A partition cannot be listed because its file is out of reach. What was built from it is held, not retired."""


class Filtered(Exception):
    """Leaves one item out on purpose. The message is a short reason that many items can share."""


class UsageError(Exception):
    """Bad settings, bad usage, no data found, or a flag is needed. Exit status 2."""


class RunFailed(Exception):
    """The environment is broken: a missing model, a full disk, a lost worker. Exit status 1."""


class NotFetched(RunFailed):
    """A recipe depends on a download that only a build makes. Plans warn, and take any recipe as current."""


class DiskFull(RunFailed):
    """The system does not say which disk. `naming_a_full_disk` adds that."""


class CheckFailed(Exception):
    """A published file is not what its trainer needs."""


def first_few(names: Sequence[str], most: int = 3) -> str:
    """For a message that must stay short however many names there are. Past three, it names only what fits a line."""
    shown = list(names[:most])
    while len(shown) > 3 and len(", ".join(shown)) > _LONGEST_LIST:
        shown.pop()
    hidden = len(names) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "")


def counted(count: int, plural: str) -> str:
    """Such as "1 episode" and "2,000 episodes", from a regular plural."""
    singular = re.sub(r"(?<=ch|sh|ss)es$|(?<=x)es$|s$", "", re.sub("ies$", "y", plural))
    return f"{count:,} {singular if count == 1 else plural}"


def nearest(found: str, known: Iterable[str]) -> str | None:
    """The name that was probably meant: a slip away, or else the closest that holds `found` as a whole word."""
    names = {name.lower(): name for name in known}
    word = re.compile(rf"(?<![a-z0-9]){re.escape(found.lower())}s?(?![a-z0-9])")
    shuffled = [name for name in names if sorted(name) == sorted(found.lower())]
    close = get_close_matches(found.lower(), names, 1, 0.7) or shuffled or sorted(filter(word.search, names), key=len)
    return names[close[0]] if close and found else None


def unknown(noun: str, found: str, known: Iterable[str]) -> str:
    """Such as "unknown step 'video'; the nearest is 'videos'". It suggests nothing that is far off."""
    meant = nearest(found, known)
    return f"unknown {noun} {found!r}" + (f"; the nearest is {meant!r}" if meant else "")


def run_failure(error: OSError) -> RunFailed:
    return DiskFull(str(error)) if error.errno in (errno.ENOSPC, errno.EDQUOT) else RunFailed(str(error))


@contextmanager
def naming_a_full_disk(out: Path) -> Iterator[None]:
    """`out` is the folder that is being written to."""
    try:
        yield
    except DiskFull as error:
        # The file that did not fit is one of our temporary ones, unless it lies elsewhere.
        elsewhere = "'/" in str(error) and f"'{out}" not in str(error)
        cause = os.strerror(errno.EDQUOT if os.strerror(errno.EDQUOT) in str(error) else errno.ENOSPC)
        what = str(error) if elsewhere else f"the disk of {out} is full ({cause})"
        raise RunFailed(f"{what}.\nFree some space and run the same command again. Finished work is kept") from error


@contextmanager
def environment_errors() -> Iterator[None]:
    """For the engine's entry points, which raise only `UsageError` and `RunFailed` on purpose."""
    try:
        yield
    except OSError as error:
        raise run_failure(error) from error
    except BadInput as error:
        # No item is in hand, so the fault lies in a file that the whole dataset depends on.
        raise UsageError(str(error)) from error
