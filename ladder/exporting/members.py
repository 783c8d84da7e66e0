"""What a class has, and what kind of thing each member is."""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
from typing import Any

from common.listing import definition
from ladder.exporting import sources
from ladder.exporting.facts import is_own

LAUNCHER = f"{__package__}.standalone"


def is_launcher(value: Any) -> bool:
    """The launcher is written for the file, and is copied with its signatures."""
    return getattr(value, "__module__", None) == LAUNCHER


def is_configuration(value: Any) -> bool:
    """Whether it is or holds a role, a plan or a function, and so should dissolve."""
    if isinstance(value, tuple | list | dict):
        return any(map(is_configuration, value.values() if isinstance(value, dict) else value))
    is_choice = isinstance(value, enum.Enum)
    return is_own(value) and (dataclasses.is_dataclass(value) or callable(value) or is_choice)


def field_names(kind: Any) -> list[str]:
    if dataclasses.is_dataclass(kind):
        return [each.name for each in dataclasses.fields(kind) if each.init]
    return list(getattr(kind, "_fields", ()))


def member_of(kind: type, name: str, after: Any = None) -> Any:
    """What the class has under a name, looking past the class that defines the method `after`."""
    bases = list(kind.__mro__)
    for index, base in enumerate(bases if after else ()):
        if any(after in definition.functions_of(member) for member in vars(base).values()):
            bases = bases[index + 1 :]
            break
    return next((vars(base)[name] for base in bases if name in vars(base)), None)


def is_nearest(kind: Any, name: str, function: Any) -> bool:
    member = member_of(kind, name)
    return inspect.unwrap(function) in definition.functions_of(member) or (
        function.__module__.startswith(__package__) and function.__name__ == name
    )


def getter_of(member: Any) -> Any:
    if isinstance(member, property):
        return member.fget
    return member.func if isinstance(member, functools.cached_property) else None


def is_written(member: Any) -> bool:
    """Whether it is a method that has a source, and not one that Python has made."""
    if not inspect.isfunction(member) or not is_own(member):
        return False
    return bool(inspect.unwrap(member).__code__.co_filename != "<string>")


def decorators_of(function: Any) -> list[ast.expr]:
    """Those that the file must repeat."""
    implied = ("jit", "property", "staticmethod", "classmethod", "abstractmethod", "kernel")
    return [
        each
        for each in sources.tree_of(function).decorator_list
        if not ast.unparse(getattr(each, "func", each)).endswith(implied) or is_launcher(function)
        if ast.unparse(each) != "property"
    ]
