"""Hashes the code behind a user's own class, for recipes. It reads the files, and imports nothing."""

import ast
import site
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import resolve_name
from pathlib import Path

from robo_assets.engine.hashing import hash_value

CODE = "code"
"""The key in a recipe. Receipts from before a step had it count as made by today's code."""


def code_hash(defined: type) -> str:
    """Of the modules of the class and its bases, and of all that they import, but for installed libraries.

    It goes by the syntax tree, so comments and layout do not count.
    """
    waiting = [base.__module__ for base in defined.__mro__]
    own_package, trees = defined.__module__.partition(".")[0], dict[str, str]()
    while waiting:
        module = waiting.pop()
        if module in trees or not (file := _file_of(module, own_package)):
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:
            continue  # It cannot have been imported.
        trees[module] = ast.unparse(tree)
        waiting += _imports(tree, module if file.stem == "__init__" else module.rpartition(".")[0])
    return hash_value(trees)[:16]


def _file_of(module: str, own_package: str) -> Path | None:
    top = module.partition(".")[0]
    if top == "robo_assets" or top in sys.stdlib_module_names:
        return None
    file = getattr(sys.modules.get(module), "__file__", None) or _search(module)
    if not (file and file.endswith(".py")):
        return None
    libraries = [*site.getsitepackages(), site.getusersitepackages()]
    is_installed = "site-packages" in file or any(map(Path(file).is_relative_to, libraries))
    return Path(file) if top == own_package or not is_installed else None


def _search(module: str) -> str | None:
    """For a module that is imported only inside a function."""
    folders, spec = None, None
    for name in module.split("."):
        if not (spec := PathFinder.find_spec(name, folders)):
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
