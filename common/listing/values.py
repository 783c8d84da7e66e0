"""The value of a role as Python text, such as `Routed(order=owned)`."""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any


def spelled(value: Any, name_of: Callable[[Any], str] = lambda item: item.__name__) -> str:
    """`name_of` gives the name of a function or a class."""
    spell = functools.partial(spelled, name_of=name_of)
    if isinstance(value, functools.partial):
        keywords = (f"{name}={spell(each)}" for name, each in value.keywords.items())
        arguments = [spell(value.func), *map(spell, value.args), *keywords]
        return f"functools.partial({', '.join(arguments)})"
    if inspect.isclass(value) or inspect.isroutine(value):
        return name_of(value)
    if isinstance(value, enum.Enum):
        return f"{name_of(type(value))}.{value.name}"
    if dataclasses.is_dataclass(value):
        given = (field.name for field in dataclasses.fields(value) if field.init)
        fields = (f"{name}={spell(getattr(value, name))}" for name in given)
        return f"{name_of(type(value))}({', '.join(fields)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{spell(key)}: {spell(each)}" for key, each in value.items()) + "}"
    if type(value) is list:
        return f"[{', '.join(map(spell, value))}]"
    if type(value) is tuple:
        return f"({', '.join(map(spell, value))}{',' * (len(value) == 1)})"
    return repr(value)
