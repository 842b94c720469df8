"""Finds the function that a transform names, and calls it so that what goes wrong names it and the episode."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cache
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import numpy as np

from robo_assets.engine.errors import BadInput, Filtered, RunFailed, UsageError, unknown
from robo_assets.engine.files import read_text
from robo_assets.engine.own_code import CODE, code_hash, file_hash
from robo_assets.episodes.settings import Transform
from robo_assets.episodes.transforms.built_in import BUILT_IN, Nonsense
from robo_assets.episodes.transforms.editable import EditableEpisode

LEFT_OUT = "left out by the transform"


class Function:
    """Making one imports the user's code, and refuses arguments that it does not take."""

    def __init__(self, transform: Transform) -> None:
        self.name, self.arguments = transform.label, transform.arguments
        self.is_built_in = transform.use in BUILT_IN
        self._function, code = _load(transform)
        self.recipe = {"use": self.name, **self.arguments} | ({CODE: code} if code else {})
        signature = inspect.signature(self._function)
        try:
            signature.bind(None, **self.arguments)
        except TypeError as error:
            takes = ", ".join(list(signature.parameters)[1:]) or "no arguments"
            raise UsageError(f"the transform {self.name}: {error}. It takes {takes}") from None

    def __call__(self, episode: EditableEpisode) -> EditableEpisode | list[EditableEpisode]:
        """Raises `Filtered` if it gives no episode, and `BadInput` if it gives an unsound one."""
        try:
            result = self._function(episode, **self.arguments)
            episodes = [] if result is None else list(result) if isinstance(result, list | tuple) else [result]
            for each in episodes:
                _require_sound(each, episode)
        except Nonsense as error:
            raise UsageError(f"the transform {self.name}: {error}") from None
        except BadInput as error:
            raise BadInput(f"episode {episode.id}: the transform {self.name} {error}") from None
        except Filtered as reason:
            raise Filtered(f"{LEFT_OUT} {self.name}: {reason}") from None
        except Exception as error:
            raise RunFailed(
                f"the transform {self.name} failed on episode {episode.id}:\n{_own_traceback(error)}"
            ) from error
        episodes = list(filter(len, episodes))
        if not episodes:
            raise Filtered(f"{LEFT_OUT} {self.name}")
        return episodes if isinstance(result, list | tuple) else episodes[0]


def _require_sound(result: object, given: EditableEpisode) -> None:
    if not isinstance(result, EditableEpisode):
        raise TypeError(f"it returned a {type(result).__name__}; wanted an episode, a list of them, or None")
    for name, values in result.record.columns.items():
        if values.dtype.kind != "f" or np.isfinite(values).all():
            continue
        was_finite = name not in given.record.columns or np.isfinite(given.record.columns[name]).all()
        if was_finite or name in (*result.schema.state, *result.schema.action):
            row, dimension = np.argwhere(~np.isfinite(values.reshape(len(values), -1)))[0]
            value = str(values[row].flat[dimension]).replace("nan", "NaN")
            raise BadInput(f"made {value} in {name}, in row {row} and dimension {dimension}")


def _own_traceback(error: Exception) -> str:
    """Without our own frame, in which the user's function was called."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


def _load(transform: Transform) -> tuple[Callable[..., Any], str]:
    """The function, and the hash of its code if it is the user's."""
    use = transform.use
    if not isinstance(use, str):
        return use, ""
    if use in BUILT_IN:
        return BUILT_IN[use], ""
    place, _, name = use.rpartition(":")
    if not place or ("/" in place and not place.endswith(".py")):
        raise UsageError(
            f"{unknown('transform', use, BUILT_IN)}. The built-in ones are {', '.join(BUILT_IN)}, "
            "and your own are file.py:function or module:function"
        )
    try:
        if place.endswith(".py"):
            module = _run_file(Path(place), file_hash(Path(place)))
            # Hashed again, since running the file may have put its imports on the path.
            return getattr(module, name), file_hash(Path(place))
        function = resolve_name(use)
        return function, code_hash(function)
    except Exception as error:
        is_plain = isinstance(error, OSError | ImportError | AttributeError | BadInput)
        problem = error if is_plain else f"\n{_own_traceback(error)}"
        raise UsageError(f"the transform {use} cannot be loaded: {problem}") from error


@cache
def _run_file(file: Path, code: str) -> ModuleType:
    """Again whenever its `code` changes, since a worker or the UI can outlive an edit."""
    module = ModuleType(f"_transforms_{code}")
    sys.modules[module.__name__] = module
    module.__file__ = str(file)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # For the modules beside it.
    exec(compile(read_text(file), file, "exec"), vars(module))
    return module
