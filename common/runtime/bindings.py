"""The constants and helpers that a reader's code takes from its notebook or file, as they are now.

A later cell may redefine any of them. So whatever is made from such code, such as a build, is kept
with its bindings, and is made again once they differ. This package's own code is not followed.
"""

from __future__ import annotations

import dataclasses
import dis
import functools
import inspect
import numbers
import sys
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np
import torch

from common.places import Place

Bindings: TypeAlias = tuple[tuple[str, Hashable], ...]
"""Names, each with what tells its value from another."""
Result = TypeVar("Result")

_LARGEST_TABLE = 4096
"""A larger tensor is data, and goes by its identity."""


class StaleCodeWarning(UserWarning):
    """A kernel or a step holds an old version of something that has since been redefined."""


def of(value: Any) -> Bindings:
    """Those of the reader's functions and objects within `value`. It is empty if there are none."""
    (walk := _Walk()).describe(value)
    return tuple(walk.found)


def of_names(scope: Mapping[str, Any], names: Iterable[str]) -> dict[str, Hashable]:
    return {name: _Walk().describe(scope[name]) for name in names if name in scope}


def warn_of_redefined(value: Any) -> None:
    """A step holds its roles themselves, and so cannot follow their names to new definitions."""
    (walk := _Walk(follows_names=False)).describe(value)
    for function in walk.functions:
        name, *members = function.__qualname__.split(".")
        now = function.__globals__.get(name)
        for member in members:
            now = inspect.getattr_static(now, member, None)
        is_namesake = getattr(now := _held(now), "__qualname__", "") == function.__qualname__
        if is_namesake and isinstance(now, FunctionType) and now.__code__ != function.__code__:
            warn(
                f"`{name}` has been defined again, and this kernel or step still has the old one. "
                f"To use the new one, make it again.\n{Place.of(function)}"
            )


def warn(text: str) -> None:
    """At the reader's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and not _is_readers(frame.f_code.co_filename):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, StaleCodeWarning, stacklevel=level)


def cached_with(attribute: str) -> Callable[[Callable[[Any], Result]], _Cached[Result]]:
    """A `cached_property` that lasts as long as the bindings of one of the object's attributes."""
    return functools.partial(_Cached, attribute)


class _Cached(Generic[Result]):
    def __init__(self, attribute: str, compute: Callable[[Any], Result]) -> None:
        self._attribute, self._compute, self.__doc__ = attribute, compute, compute.__doc__

    def __get__(self, owner: Any, kind: type | None = None) -> Result:
        if owner is None:
            return self  # type: ignore[return-value]
        name, source = self._compute.__name__, getattr(owner, self._attribute)
        kept: tuple[Bindings, Result] | None = vars(owner).get(f"{name} so far")
        if not kept or kept[0] != of(source):
            result = self._compute(owner)
            kept = vars(owner)[f"{name} so far"] = of(source), result
            if not kept[0]:
                vars(owner)[name] = result  # Nothing can change it, so Python need not ask again.
        return kept[1]


class _Walk:
    def __init__(self, follows_names: bool = True) -> None:
        self.found: list[tuple[str, Hashable]] = []
        self.functions: list[FunctionType] = []
        self._follows_names = follows_names
        self._met: dict[int, tuple[int, Any]] = {}

    def describe(self, value: Any) -> Hashable:
        if value is None or isinstance(value, str | bytes):
            return value
        if isinstance(value, numbers.Number | np.generic | range):
            return repr(type(value)), repr(value)  # So that 1 is not 1.0, and NaN is NaN.
        if id(value) in self._met:
            return self._met[id(value)][0]
        self._met[id(value)] = len(self._met), value
        if isinstance(value, Mapping):
            return tuple((self.describe(key), self.describe(item)) for key, item in value.items())
        if isinstance(value, tuple | list | set | frozenset):
            return self.describe(type(value)), *map(self.describe, value)
        if isinstance(value, np.ndarray | torch.Tensor):
            return _table(value)
        if isinstance(value, functools.partial):
            return self.describe((value.func, value.args, value.keywords))
        if (held := _held(value)) is not value:
            # A kernel that is defined again may differ in its decorator alone.
            holder = self.describe(value.__self__) if inspect.ismethod(value) else _Identity(value)
            return self.describe(held), holder
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, type):
            return self._class(value)
        if dataclasses.is_dataclass(value):
            parts = {f.name: getattr(value, f.name) for f in dataclasses.fields(value) if f.init}
        elif isinstance(value, SimpleNamespace) or _is_readers_class(type(value)):
            parts = dict(getattr(value, "__dict__", {}))
        else:
            return _Identity(value)
        described = self.describe(type(value)), self.describe(parts)
        if _is_readers_class(type(value)):
            self.found.append((type(value).__name__, described))
        return described

    def _function(self, function: FunctionType) -> Hashable:
        code = function.__code__
        closure = {
            name: cell.cell_contents
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True)
            if cell != CellType()
        }
        if not _is_readers(code.co_filename) and function.__module__ != "__main__":
            self.describe([*filter(callable, closure.values())])  # It may wrap one of theirs.
            return code
        self.functions.append(function)
        self.found.append((function.__name__, code))
        if self._follows_names:
            scope, names = function.__globals__, _names(code)
            read = {name: scope[name] for name, is_global in names if is_global and name in scope}
            read |= {**closure, "defaults": (function.__defaults__, function.__kwdefaults__)}
            for module in [value for value in read.values() if _is_readers_module(value)]:
                members = vars(module)
                read |= {f"{module.__name__}.{n}": members[n] for n, _ in names if n in members}
            self.found += [(name, self.describe(value)) for name, value in read.items()]
        return code

    def _class(self, kind: type) -> Hashable:
        if not _is_readers_class(kind):
            return kind
        members = {n: v for n, v in vars(kind).items() if callable(v) or not n.startswith("__")}
        described = self.describe(members), self.describe(kind.__bases__)
        self.found.append((kind.__name__, described))
        return described


class _Identity:
    """It keeps the object alive, so that no other takes its id."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._value is self._value

    def __hash__(self) -> int:
        return id(self._value)


def _held(value: Any) -> Any:
    """The function behind a decorator, a method or a property, or else `value` itself."""
    if isinstance(value, property | functools.cached_property):
        held = value.fget if isinstance(value, property) else value.func
    elif isinstance(value, MethodType | staticmethod | classmethod):
        held = value.__func__
    else:
        held = getattr(value, "__dict__", {}).get("__wrapped__")
    return _held(held) if callable(held) else value


def _table(values: np.ndarray[Any, Any] | torch.Tensor) -> Hashable:
    is_on_host = isinstance(values, np.ndarray) or values.is_cpu
    if is_on_host and np.prod(values.shape) <= _LARGEST_TABLE:
        return repr(values.tolist())
    return _Identity(values)


@functools.lru_cache(maxsize=1024)
def _names(code: CodeType) -> tuple[tuple[str, bool], ...]:
    """Each name that the code reads, and whether as a global and not as an attribute."""
    return tuple(dict.fromkeys(_reads(code)))


def _reads(code: CodeType) -> Iterator[tuple[str, bool]]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_ATTR", "LOAD_METHOD"):
            yield instruction.argval, instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
        elif isinstance(instruction.argval, CodeType):
            yield from _reads(instruction.argval)


@functools.cache
def _is_readers(file: str) -> bool:
    return Place(file, 1).is_readers


def _is_readers_module(value: Any) -> bool:
    return isinstance(value, ModuleType) and _is_readers(vars(value).get("__file__") or "")


def _is_readers_class(kind: type) -> bool:
    """A cell's class has no file, and its module may have gone."""
    module = sys.modules.get(kind.__module__)
    return kind.__module__ == "__main__" or not module or _is_readers_module(module)
