"""The value of a role as Python text, such as `Routed(order=owned)`."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Mapping
from typing import Any


def spelled(value: Any) -> str:
    if isinstance(value, functools.partial):
        keywords = (f"{name}={spelled(each)}" for name, each in value.keywords.items())
        arguments = [spelled(value.func), *map(spelled, value.args), *keywords]
        return f"functools.partial({', '.join(arguments)})"
    if inspect.isclass(value) or inspect.isroutine(value):
        return value.__name__
    if isinstance(value, enum.Enum):
        return f"{type(value).__name__}.{value.name}"
    if dataclasses.is_dataclass(value):
        given = (field.name for field in dataclasses.fields(value) if field.init)
        fields = (f"{name}={spelled(getattr(value, name))}" for name in given)
        return f"{type(value).__name__}({', '.join(fields)})"
    if isinstance(value, Mapping):
        return (
            "{" + ", ".join(f"{spelled(key)}: {spelled(each)}" for key, each in value.items()) + "}"
        )
    if type(value) is list:
        return f"[{', '.join(map(spelled, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(spelled, value))}{',' * (len(value) == 1)})"
    return repr(value)
