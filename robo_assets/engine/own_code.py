"""Hashes the code behind a user's own class or function, for recipes. It reads the files, and imports nothing."""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from robo_assets.engine.files import read_text
from robo_assets.engine.hashing import hash_value

CODE = "code"
"""The key in a recipe. Receipts from before a step had it count as made by today's code."""


def code_hash(defined: Callable[..., object]) -> str:
    """Of the module of a function, or those of a class and its bases, and of all that they import but libraries.

    It goes by the syntax tree, so comments and layout do not count.
    """
    modules = [base.__module__ for base in getattr(defined, "__mro__", [defined])]
    return _hash_of(modules, {}, defined.__module__.partition(".")[0], sys.path)


def file_hash(file: Path) -> str:
    """The same for a file, which may import those beside it."""
    tree = ast.parse(read_text(file), file)
    return _hash_of(list(_imports(tree, "")), {"": ast.unparse(tree)}, "", [*sys.path, str(file.parent)])


def own_file(module: str) -> Path | None:
    """The file of a module that is the user's own code, and no library's."""
    return None if module in ("", "__main__") else _file_of(module, "", sys.path)


def _hash_of(waiting: list[str], trees: dict[str, str], own_package: str, folders: list[str]) -> str:
    while waiting:
        module = waiting.pop()
        file = None if module in trees else _file_of(module, own_package, folders)
        if not file:
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:
            continue  # It cannot have been imported.
        trees[module] = ast.unparse(tree)
        waiting += _imports(tree, module if file.stem == "__init__" else module.rpartition(".")[0])
    return hash_value(trees)


def _file_of(module: str, own_package: str, folders: list[str]) -> Path | None:
    top = module.partition(".")[0]
    if top == "robo_assets" or top in sys.stdlib_module_names:
        return None
    file = _search(module, folders) or getattr(sys.modules.get(module), "__file__", None)
    if not (file and file.endswith(".py") and os.path.isfile(file)):
        return None
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(Path(file).parts)
    return Path(file) if top == own_package or not is_installed else None


def _search(module: str, folders: list[str]) -> str | None:
    """As an import would. One inside a function may not have happened yet."""
    spec = None
    for name in module.split("."):
        spec = PathFinder.find_spec(name, folders)
        if not spec:
            return None
        folders = list(spec.submodule_search_locations or ())
    return spec.origin if spec else None


def _imports(tree: ast.Module, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))
