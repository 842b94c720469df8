"""What to tell users whose settings are wrong."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from robo_assets.engine.errors import unknown

_LIST_ERRORS = ("tuple_type", "list_type", "frozen_set_type")


def explain(error: ValidationError, model: type[BaseModel]) -> list[str]:
    """A line for each wrong setting."""
    details = error.errors()
    # A list whose entries were turned down is also called too short, which would mislead.
    parents = {each["loc"][:-1] for each in details}
    return [_explain(each, model) for each in details if not (each["type"] == "too_short" and each["loc"] in parents)]


def nested_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """The tables that a setting of this type can hold."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from nested_models(argument)


def _explain(detail: Mapping[str, Any], model: type[BaseModel]) -> str:
    *parents, last = detail["loc"] or ("",)
    key = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in detail["loc"]).removeprefix(".")
    if detail["type"] == "extra_forbidden":
        complaint = unknown("key", str(last), _keys_under(model, parents))
        return f"{parents[0]}: {complaint}" if parents else complaint
    if detail["type"] == "missing":
        return f"{key} is missing"
    error = detail.get("ctx", {}).get("error")
    if isinstance(error, UnicodeEncodeError):
        return f"the path {error.object} cannot be spelled in this locale's {error.encoding}; set PYTHONUTF8=1"
    if detail["type"] == "value_error":
        return f"{key}: {error}".removeprefix(": ")
    as_list = f"""it should be a list, with its texts in quotes, as in --set '{key}=["a", "b"]'"""
    wanted = as_list if detail["type"] in _LIST_ERRORS else detail["msg"]
    if detail["type"] in ("string_type", "path_type"):
        wanted = 'it should be text, in "quotes"'
    return f"{key} is {reprlib.repr(detail['input'])}; {wanted.replace('Input should', 'it should')}"


def _keys_under(model: type[BaseModel], parents: list[Any]) -> list[str]:
    models = [model]
    for parent in parents:
        fields = [each.model_fields[parent] for each in models if parent in each.model_fields]
        models = [nested for field in fields for nested in nested_models(field.annotation)] or models
    return [key for each in models for key in each.model_fields if key not in getattr(each, "fixed", ())]
