"""What is known of a value before the kernel is compiled."""

from __future__ import annotations

import ast
import enum
import inspect
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch

from common.listing.definition import is_ours


@dataclass(frozen=True, eq=False)
class Static:
    """The value itself, and an expression for it that names no local variable."""

    value: Any
    node: ast.expr


@dataclass(frozen=True)
class Instance:
    """An object of one of our classes, which holds run-time values."""

    kind: type


@dataclass(frozen=True)
class Parts:
    """A tuple, or with `names` a namespace."""

    facts: tuple[Fact, ...]
    names: tuple[str, ...] | None = None

    def is_like(self, other: Parts) -> bool:
        return (self.names, len(self.facts)) == (other.names, len(other.facts))


class Unknown(enum.Enum):
    NOT_NONE = enum.auto()
    ANY = enum.auto()


NOT_NONE, ANY = Unknown
Fact: TypeAlias = Static | Instance | Parts | Unknown


class Value(NamedTuple):
    """An expression of the file, and what is known of it."""

    node: ast.expr
    fact: Fact = ANY

    @property
    def is_static(self) -> bool:
        return isinstance(self.fact, Static)

    @property
    def is_object(self) -> bool:
        """Fixed, and more than plain data: a role, a geometry, a function."""
        return isinstance(self.fact, Static) and not is_plain(self.fact.value)

    @property
    def value(self) -> Any:
        assert isinstance(self.fact, Static)
        return self.fact.value

    @property
    def closed(self) -> Value:
        """A static value, as it is written outside its function."""
        return Value(self.fact.node, self.fact) if isinstance(self.fact, Static) else self


def static(value: Any, node: ast.expr) -> Value:
    return Value(node, Static(value, node))


def is_plain(value: Any) -> bool:
    """Whether it can be written as a literal."""
    if type(value) in (tuple, list, set):
        return all(map(is_plain, value))
    if type(value) is dict:
        return all(map(is_plain, value.items()))
    is_literal = type(value) in (bool, int, float, str, bytes, range, type(None))
    return is_literal or isinstance(value, torch.dtype | np.number)


def is_own(value: Any) -> bool:
    """Whether a module, a function, a class or an object is the project's or its reader's."""
    if inspect.ismodule(value):
        return is_ours(value.__name__)
    named = value if inspect.isclass(value) or hasattr(value, "__qualname__") else type(value)
    return is_ours(getattr(named, "__module__", None) or "builtins")


def holds_own(value: Any) -> bool:
    if type(value) in (tuple, list, set, dict):
        return any(map(holds_own, value.items() if type(value) is dict else value))
    return is_own(value)


def is_same(left: Any, right: Any) -> bool:
    if left is right:
        return True
    return type(left) is type(right) and (left == right) is True


def is_same_fact(left: Fact, right: Fact) -> bool:
    if isinstance(left, Static) and isinstance(right, Static):
        return is_same(left.value, right.value)
    if isinstance(left, Parts) and isinstance(right, Parts):
        return left.is_like(right) and all(map(is_same_fact, left.facts, right.facts))
    return left == right
