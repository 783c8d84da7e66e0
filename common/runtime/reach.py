"""Which of the package's statements a kernel can reach, found without running any of them.

It follows names through imports. A method is reached when its class is, and when reached code names
an attribute like it. That may take in too much, and never too little unless code computes a name.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from common.paths import ROOT


def read(file: Path) -> bytes:
    try:
        return file.read_bytes().replace(b"\r\n", b"\n")
    except FileNotFoundError:
        return b""


FILES = {
    ".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): file
    for package in ("common", "ladder")
    for file in (ROOT / package).rglob("*.py")
    if not file.name.startswith("test_") and ".ipynb_checkpoints" not in file.parts
}
SOURCES = {module: read(file) for module, file in FILES.items()}
"""Each module's text when this process started."""


class Module(NamedTuple):
    """A module's top level."""

    bindings: dict[str, list[ast.stmt]]
    imports: dict[str, tuple[str, str]]
    """The module that each imported name comes from, and its name there, or "" for the module."""
    effects: list[ast.stmt]
    """The statements that bind no name, and so may change any."""


class Reach:
    """The definitions that `add` was given, and all that they lead to."""

    def __init__(self) -> None:
        self.statements: dict[str, set[ast.stmt]] = {}
        """By module. A class stands for its body less its methods, which are listed if reached."""
        self._attributes: set[str] = set()
        self._unnamed_methods: dict[str, list[tuple[str, ast.stmt]]] = defaultdict(list)

    def add(self, module: str, name: str, *members: str) -> None:
        if module not in FILES:
            return
        if members:
            self._name(set(members))
        top = top_level(module)
        if module not in self.statements:
            self.statements[module] = set()
            for alias, (origin, _) in top.imports.items():
                if not alias.isidentifier():  # `import a.b` or `import *`, so take all of it.
                    self._follow(origin, "")
            for effect in top.effects:
                self._take(module, effect)
        if name in top.imports:
            self._follow(*top.imports[name])
        for statement in top.bindings.get(name, ()):
            self._take(module, statement)

    def text(self, lines: bool) -> str:
        """The same under every Python. With `lines`, it changes when a statement only moves."""
        parts = []
        for module, statements in sorted(self.statements.items()):
            source, top = SOURCES[module].splitlines(), top_level(module)
            for statement in sorted(statements, key=lambda each: each.lineno):
                place = f"{module}:{statement.lineno}" if lines else module
                imported = [top.imports.get(name) for name, _ in _uses(statement).names]
                text = b"\n".join(source[line - 1] for line in _own_lines(statement))
                parts.append(f"{place} {[*filter(None, imported)]}\n{text.decode()}")
        return "\n".join(parts)

    def _follow(self, module: str, name: str, attribute: str = "") -> None:
        if name and f"{module}.{name}" not in FILES:
            self.add(module, name)
        elif (module := f"{module}.{name}".rstrip(".")) in FILES:
            top = top_level(module)
            for member in (attribute, "__getattr__") if attribute else [*top.bindings]:
                self.add(module, member)

    def _take(self, module: str, statement: ast.stmt) -> None:
        if statement in self.statements[module]:
            return
        self.statements[module].add(statement)
        uses, imports = _uses(statement), top_level(module).imports
        for name, attribute in uses.names:
            if name in imports:
                self._follow(*imports[name], attribute)
            else:
                self.add(module, name)
        for method in methods(statement):
            self._unnamed_methods[method.name].append((module, method))
        self._name(uses.attributes)

    def _name(self, attributes: set[str]) -> None:
        self._attributes |= attributes
        for name in [*self._unnamed_methods]:
            if name in self._attributes or name.startswith("__"):
                for owner, method in self._unnamed_methods.pop(name, ()):
                    self._take(owner, method)


class _Uses(NamedTuple):
    names: list[tuple[str, str]]
    """Each name that is read, with the attribute that is taken of it, or ""."""
    attributes: set[str]


@functools.cache
def _uses(statement: ast.stmt) -> _Uses:
    nodes = list(_evaluated(statement, methods(statement)))
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    taken: dict[ast.AST, str] = {node.value: node.attr for node in attributes}
    names = {(node.id, taken.get(node, "")) for node in nodes if isinstance(node, ast.Name)}
    return _Uses(sorted(names), {node.attr for node in attributes})


def _evaluated(node: ast.AST, skipped: list[ast.FunctionDef]) -> Iterator[ast.AST]:
    yield node
    for child in evaluated_children(node):
        if child not in skipped:
            yield from _evaluated(child, skipped)


@functools.cache
def evaluated_children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, without annotations."""
    annotations = (getattr(node, "annotation", None), getattr(node, "returns", None))
    return [
        child for child in ast.iter_child_nodes(node) if child._fields and child not in annotations
    ]


def bound_names(statement: ast.stmt) -> list[str]:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [statement.name]
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def methods(statement: ast.stmt) -> list[ast.FunctionDef]:
    body = statement.body if isinstance(statement, ast.ClassDef) else []
    return [member for member in body if isinstance(member, ast.FunctionDef)]


def lines_of(statement: ast.stmt) -> range:
    first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
    return range(first, (statement.end_lineno or first) + 1)


def _own_lines(statement: ast.stmt) -> list[int]:
    if not (its_methods := methods(statement)):
        return [*lines_of(statement)]
    assert isinstance(statement, ast.ClassDef)
    header = range(lines_of(statement).start, lines_of(statement.body[0]).start)
    return [
        *header,
        *(n for each in statement.body if each not in its_methods for n in lines_of(each)),
    ]


def top_level(module: str) -> Module:
    return _top_level(module, SOURCES[module])


@functools.cache
def _top_level(module: str, source: bytes) -> Module:
    tree, top = ast.parse(source), Module({}, {}, [])
    package = module if FILES[module].stem == "__init__" else module.rpartition(".")[0]
    for node in ast.walk(tree):  # A function may import too.
        if isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                known_as = f"{base}.*" if alias.name == "*" else alias.asname or alias.name
                top.imports[known_as] = base, alias.name
        elif isinstance(node, ast.Import):
            for alias in node.names:
                top.imports[alias.asname or alias.name] = alias.name, ""
    for statement in tree.body:
        for name in (bound := bound_names(statement)):
            top.bindings.setdefault(name, []).append(statement)
        if not bound and any(isinstance(n, ast.Call | ast.Store) for n in ast.walk(statement)):
            top.effects.append(statement)
    return top
