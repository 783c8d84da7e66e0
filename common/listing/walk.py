"""Follow calls, fields and methods from some objects, to find all the code that they run.

A method counts when code names an attribute like it, and an object of the step would run this one.
A default that is a function counts only when some call leaves that argument out.
"""

from __future__ import annotations

import ast
import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from common.listing import definition
from common.listing.definition import Definition, Reference, is_ours
from common.runtime import reach

_NAMESPACES = ("args", "cta.args", "cta.rings", "cta.shared")
"""Their attributes are a kernel's arguments, rings and buffers, and never methods."""


class Walk:
    """`found` holds the functions, classes and constants in the order in which they were met."""

    def __init__(self, stops_at: Callable[[str, str], bool], attributes: Iterable[str]) -> None:
        """`stops_at(module, name)` is true of a definition that must not be entered."""
        self.found: dict[Definition, None] = {}
        self.methods: dict[Definition, dict[str, Definition]] = {}
        """Those of each class that can run."""
        self.attributes = set(attributes)
        self._known, self._stops_at = frozenset(self.attributes), stops_at
        self._visited: set[Any] = set()

    @staticmethod
    def complete(
        values: Iterable[Any], stops_at: Callable[[str, str], bool], attributes: Iterable[str] = ()
    ) -> Walk:
        """Walk again until no method has named a new attribute."""
        walk = Walk(stops_at, attributes)
        for value in (values := list(values)):
            walk.add(value)
        is_complete = walk.attributes == walk._known
        return walk if is_complete else Walk.complete(values, stops_at, walk.attributes)

    def add(self, value: Any) -> None:
        if isinstance(value, functools.partial):
            self.add((value.func, value.args, value.keywords))
        elif inspect.isclass(value):
            self._add_class(value)
        elif inspect.isroutine(value) or isinstance(value, functools._lru_cache_wrapper):
            self._add_function(inspect.unwrap(value), {})
        elif isinstance(value, Mapping):
            self.add(list(value.values()))
        elif isinstance(value, tuple | list):
            for item in value:
                self.add(item)
        elif dataclasses.is_dataclass(value) or isinstance(value, enum.Enum):
            self._add_class(type(value))
            for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
                self.add(getattr(value, field.name))

    def _enters(self, item: Any) -> bool:
        module = getattr(item, "__module__", None) or "builtins"
        return is_ours(module) and not self._stops_at(module, item.__name__)

    def _is_new(self, key: Any) -> bool:
        is_new = key not in self._visited
        self._visited.add(key)
        return is_new

    def _add_function(self, function: Any, given: dict[str, Any]) -> None:
        if inspect.isfunction(function) and self._enters(function):
            self.found[source := definition.of_function(function)] = None
            self._read_function(source, given)

    def _add_class(self, kind: type) -> None:
        if not self._enters(kind) or not self._is_new(kind):
            return
        classes = [definition.of_class(base) for base in kind.__mro__ if self._enters(base)]
        for source in reversed(classes):
            self.found[source] = None
            self.methods.setdefault(source, {})
        for source in classes:
            node = source.node
            assert isinstance(node, ast.ClassDef)
            fields = (each for each in node.body if not isinstance(each, ast.FunctionDef))
            for part in (*node.decorator_list, *fields):
                self._read(source, part, {})
        written = [method.name for source in classes for method in reach.methods(source.node)]
        for name in dict.fromkeys(written):
            if name in self._known or name.startswith("__"):
                self._add_method(classes, name)

    def _add_method(self, classes: list[Definition], name: str) -> None:
        """The one that the first of `classes` runs, and those that it reaches through `super()`."""
        index = next((i for i, each in enumerate(classes) if name in vars(each.value)), None)
        if index is None:
            return
        for function in definition.functions_of(vars(classes[index].value)[name]):
            self.methods[classes[index]][name] = source = definition.of_function(function)
            self._read_function(source, {})
            for node in ast.walk(source.node):
                if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "super()":
                    self._add_method(classes[index + 1 :], node.attr)

    def _read_function(self, source: Definition, given: dict[str, Any]) -> None:
        """`given` has the arguments that a call is known to pass, or `...` for an unknown value."""
        node = source.node
        assert isinstance(node, ast.FunctionDef)
        parameters = inspect.signature(source.value).parameters
        defaults = {name: p.default for name, p in parameters.items() if p.default is not p.empty}
        known = {n: v for n, v in {**defaults, **given}.items() if v is None or callable(v)}
        if not self._is_new((source, frozenset(known.items()))):
            return
        plain_defaults = (
            default
            for default in (*node.args.defaults, *filter(None, node.args.kw_defaults))
            if not any(inspect.isfunction(found.value) for found in source.references(default))
        )
        for part in (*node.decorator_list, *plain_defaults, *node.body):
            self._read(source, part, known)
        self.add(list(known.values()))

    def _read(self, source: Definition, node: ast.AST, known: dict[str, Any]) -> None:
        children: Iterable[ast.AST] = reach.evaluated_children(node)
        if found := source.reference(node):
            return self._add_reference(found)
        if isinstance(node, ast.Attribute):
            if ast.unparse(node.value) not in _NAMESPACES:
                self.attributes.add(node.attr)
        elif isinstance(node, ast.If | ast.IfExp) and (branch := _branch_taken(node, known)):
            children = branch
        elif isinstance(node, ast.Call) and (function := _callee(source, node)):
            self._add_function(function, dict(_arguments(source, node, function, known)))
            children = [*node.args, *node.keywords]
        for child in children:
            self._read(source, child, known)
        return None

    def _add_reference(self, found: Reference) -> None:
        if inspect.ismodule(found.value) or self._stops_at(found.module, found.name):
            return
        if constant := definition.of_constant(found.module, found.name):
            if self._is_new(constant):
                self._read(constant, constant.node, {})
                self.found[constant] = None
        else:
            self.add(found.value)


def _callee(source: Definition, call: ast.Call) -> Any:
    found = source.reference(call.func)
    return inspect.unwrap(found.value) if found and inspect.isfunction(found.value) else None


def _arguments(
    source: Definition, call: ast.Call, function: Any, known: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        return
    positional = zip(inspect.signature(function).parameters, call.args, strict=False)
    for name, node in (*positional, *((each.arg, each.value) for each in call.keywords)):
        found = source.reference(node)
        if name and found and inspect.isfunction(found.value):
            yield name, found.value
        elif name:
            yield name, known.get(node.id, ...) if isinstance(node, ast.Name) else ...


def _branch_taken(branch: ast.If | ast.IfExp, known: dict[str, Any]) -> list[Any] | None:
    """Of `if dsl.const_expr(name is None)` where the call settles it."""
    test, sides = ast.unparse(branch.test), (branch.orelse, branch.body)
    settled = [v is None for n, v in known.items() if test.endswith(f"const_expr({n} is None)")]
    if not settled:
        return None
    taken = sides[settled[0]]
    return taken if isinstance(taken, list) else [taken]
