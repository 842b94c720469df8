"""Reads NAVSIM's own YAML files: a mapping of names to plain values and lists of names."""

from pathlib import Path
from typing import NamedTuple

import yaml

from robo_assets.engine.errors import BadInput, UsageError
from robo_assets.engine.files import read_text

MAX_MIB = 16
_NULL = ("", "~", "null", "Null", "NULL")
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Stated(NamedTuple):
    line: int
    value: str | list[str] | None


def read_fields(path: Path, ignored: tuple[str, ...] = ()) -> dict[str, Stated]:
    """Every scalar stays text: YAML would take the tokens 0123456701234567 and 12345e6789012345 for numbers."""
    try:
        text = read_text(path, MAX_MIB)
        root = yaml.compose(text, _LOADER)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        raise UsageError(f"{path} is not a file; wanted one of NAVSIM's YAML files") from None
    except BadInput as error:
        raise UsageError(str(error)) from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except yaml.reader.ReaderError as error:
        line = text.partition(chr(error.character))[0].count("\n") + 1
        raise UsageError(f"{path}, line {line}: not valid YAML: {str(error).splitlines()[0]}") from None
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(f"{path}, line 1: wanted lines of the form `name: value`")
    fields: dict[str, Stated] = {}
    for key, value in root.value:
        name, line = _text(path, key), key.start_mark.line + 1
        if name in fields:
            raise UsageError(f"{path}, line {line}: {name} is already given on line {fields[name].line}")
        if name == "defaults":  # Ignoring it would silently drop whatever the other files say.
            raise UsageError(
                f"{path}, line {line}: `defaults` refers to other files; wanted the one that holds the lists, "
                "such as `train_test_split/scene_filter/navtrain.yaml`"
            )
        if name not in ignored:
            fields[name] = Stated(line, _value(path, value))
    return fields


def _value(path: Path, node: yaml.Node) -> str | list[str] | None:
    if isinstance(node, yaml.SequenceNode):
        return [_text(path, element) for element in node.value]
    text = _text(path, node)
    return None if text in _NULL else text


def _text(path: Path, node: yaml.Node) -> str:
    if not isinstance(node, yaml.ScalarNode):
        raise UsageError(f"{path}, line {node.start_mark.line + 1}: found a nested {node.id}; wanted a plain value")  # type: ignore[attr-defined]
    return str(node.value)
