"""Saves a function of a script or a notebook with the dataset, as a `file.py:function` that any process can run."""

import dis
import inspect
import io
import keyword
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from robo_assets.engine.errors import UsageError
from robo_assets.engine.files import replacing, sync
from robo_assets.engine.hashing import hash_bytes
from robo_assets.engine.own_code import own_file

_PICKLE = f"function.{sys.implementation.cache_tag}.pickle"
_LOADER = '''"""The function that was given to robo_assets.convert(). It lies in the pickle beside this file."""

import sys

sys.path += {folders!r}
{imports}
from robo_assets.episodes.transforms.saved_functions import load_function

VERSION = {version!r}
{name} = load_function(__file__)
'''


def with_saved_functions(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The settings with the name of a file in `folder` in the place of each function."""
    settings = dict(settings)
    if settings.get("transforms"):
        settings["transforms"] = [_with_saved_function(transform, folder) for transform in settings["transforms"]]
    if settings.get("inputs"):
        settings["inputs"] = {path: with_saved_functions(own, folder) for path, own in settings["inputs"].items()}
    return settings


def _with_saved_function(transform: Any, folder: Path) -> Any:
    if callable(transform):
        return _save(transform, folder)
    if isinstance(transform, dict) and callable(transform["use"]):
        return transform | {"use": _save(transform["use"], folder)}
    return transform


def load_function(loader: str) -> Any:
    file = Path(loader).with_name(_PICKLE)
    if not file.exists():
        raise ImportError("it was saved by another version of Python; give it to robo_assets.convert() again")
    return pickle.loads(file.read_bytes())


def _save(function: Callable[..., Any], folder: Path) -> str:
    name = getattr(function, "__name__", "")
    if not name.isidentifier() or keyword.iskeyword(name):
        name = "transform"
    try:
        with _by_value(function):
            pickled, fingerprint = cloudpickle.dumps(function), _Fingerprint(function)
    except (TypeError, pickle.PicklingError) as error:
        advice = "Open files and connections inside the function"
        raise UsageError(f"the transform {name} refers to what no worker can be given ({error}). {advice}") from None
    # The loader imports the user's modules by name, so that an edit to one of them is noticed.
    files = {module: own_file(module) for module in sorted(fingerprint.modules)}
    modules = {module: file for module, file in files.items() if file}
    loader = _LOADER.format(
        folders=sorted({_import_folder(module, file) for module, file in modules.items()}),
        imports="".join(f"import {module}\n" for module in modules),
        version=fingerprint.version,
        name=name,
    )
    folder /= fingerprint.version
    for file_name, content in ((_PICKLE, pickled), ("function.py", loader.encode())):
        with replacing(folder / file_name) as temporary:
            temporary.write_bytes(content)
            sync(temporary)
    return f"{folder}/function.py:{name}"


@contextmanager
def _by_value(function: Callable[..., Any]) -> Iterator[None]:
    """Workers get the function as it is now, and not what importing its module again would give."""
    module = inspect.getmodule(getattr(function, "func", function))
    if module is None or not own_file(module.__name__):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _import_folder(module: str, file: Path) -> str:
    depth = module.count(".") + (file.stem == "__init__")
    return os.path.abspath(file.parents[depth])


class _Fingerprint(cloudpickle.Pickler):  # type: ignore[misc]
    """Hashes a function with all that it refers to. Lines and file names do not count: a notebook's change."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.modules: set[str] = set()
        """Those that it needs to import."""
        stream = io.BytesIO()
        super().__init__(stream)
        self.dump(function)
        self.version = hash_bytes(stream.getvalue())[:16]

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.encode(errors="surrogatepass")  # Else it would count whether equal texts are one object.
        if isinstance(value, set | frozenset) and all(isinstance(each, str) for each in value):
            return ["set", *sorted(value)]  # Their order differs from one process to the next.
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):
            self.modules.update(each.argval for each in dis.get_instructions(value) if each.opname == "IMPORT_NAME")
            shape = value.co_argcount, value.co_kwonlyargcount, value.co_flags, value.co_exceptiontable
            return tuple, ((value.co_code, value.co_consts, value.co_names, value.co_varnames, shape),)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | FunctionType) and reduced is NotImplemented:
            self.modules.add(value.__module__)
        elif isinstance(value, type) and value.__module__ != "builtins":
            # cloudpickle gives a class that it copies a random id.
            return type, (value.__name__, value.__bases__), reduced[2]
        return reduced
