"""Imports the classes that a settings file names, and notices when their source has been edited."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from robo_assets.engine.errors import UsageError
from robo_assets.engine.hashing import hash_file

_imported: dict[str, tuple[Path, str, str]] = {}
"""Modules that were imported for a builder: from which folder, their file, and its hash at the time."""


class UserCode:
    """Makes one builder's objects, and keeps the hash of every source file that defines one of their classes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.sources: dict[str, str] = {}

    def create(self, target: str, arguments: dict[str, Any]) -> Any:
        factory = self._find(target)
        resolved = {name: self._resolve(value) for name, value in arguments.items()}
        try:
            made = factory(**resolved)
        except (TypeError, ValueError) as error:
            raise UsageError(f"cannot make {target} with the arguments {arguments}: {error}") from error
        for defined in (factory, *type(made).__mro__):
            self._note(getattr(defined, "__module__", ""))
        return made

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._resolve(element) for element in value]
        if not isinstance(value, dict):
            return value
        if "_target_" not in value:
            return {name: self._resolve(element) for name, element in value.items()}
        return self.create(str(value["_target_"]), {name: value[name] for name in value if name != "_target_"})

    def _find(self, target: str) -> Any:
        module, _, name = target.rpartition(":" if ":" in target else ".")
        try:
            with _importing_from(self._folder):
                found = importlib.import_module(module)
        except (ImportError, SyntaxError, ValueError) as error:
            where = f"in {self._folder} (the setting builder_folder) and among the installed packages"
            raise UsageError(f"cannot import {target}: {error}. Modules are looked for {where}") from error
        if not hasattr(found, name):
            raise UsageError(f"cannot import {target}: {found.__file__} has no {name}")
        self._note(module)
        return getattr(found, name)

    def _note(self, module: str) -> None:
        file = _source_file(module)
        if file and module.partition(".")[0] not in (*sys.stdlib_module_names, "robo_assets"):
            self.sources[module] = _imported.setdefault(module, (self._folder, file, hash_file(file)))[2]


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    # A worker or Dagster's code server can outlive an edit, and must not run old code under the new hash.
    if any(source != folder or not _unchanged(file, digest) for source, file, digest in _imported.values()):
        for module, (_, file, digest) in _imported.items():
            if "site-packages" not in file or not _unchanged(file, digest):
                sys.modules.pop(module, None)
        _imported.clear()
    if str(folder) in sys.path:
        sys.path.remove(str(folder))
    sys.path.insert(0, str(folder))  # It stays, for builders that import more when they run.
    importlib.invalidate_caches()
    # Bytecode is trusted by size and whole seconds, which a quick edit can leave as they were.
    before, writes_none, sys.dont_write_bytecode = set(sys.modules), sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = writes_none
        for module in set(sys.modules) - before:
            new = _source_file(module)
            if new and _is_local(module, new, folder):
                _imported[module] = folder, new, hash_file(new)


def _is_local(module: str, file: str, folder: Path) -> bool:
    """Whether it came from `folder` itself, as against a virtual environment somewhere below it."""
    top = folder / module.partition(".")[0]
    return top.name != "robo_assets" and (Path(file).is_relative_to(top) or Path(file) == top.with_suffix(".py"))


def _source_file(module: str) -> str | None:
    file = getattr(sys.modules.get(module), "__file__", None)
    return file if isinstance(file, str) and file.endswith(".py") else None


def _unchanged(file: str, digest: str) -> bool:
    return Path(file).is_file() and hash_file(file) == digest
