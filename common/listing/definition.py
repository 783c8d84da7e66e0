"""The source of one function, class or constant, and the names from outside that it reads."""

from __future__ import annotations

import ast
import functools
import inspect
import linecache
import re
import sys
import sysconfig
import textwrap
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any, NamedTuple

from common.runtime import reach

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("purelib", "platlib")})


@functools.cache
def is_ours(module: str) -> bool:
    """Written by this project or by its user, and not part of a library."""
    package = module.partition(".")[0]
    if package in ("common", "ladder", "__main__"):
        return True
    top = sys.modules.get(package)  # A compiled submodule has no file, nor has a namespace.
    file = getattr(top, "__file__", None) or next(iter(getattr(top, "__path__", ())), "")
    return package not in sys.stdlib_module_names and not file.startswith(_LIBRARIES)


class Reference(NamedTuple):
    """A global name such as `BLOCK`, or a member of one of our modules, such as `tma.load`."""

    node: ast.Name | ast.Attribute
    module: str
    """Where the value was bound to `name`. An import has been followed to its origin."""
    name: str
    value: Any


@dataclass(frozen=True, eq=False)
class Definition:
    module: str
    text: str
    """Not indented. A class's still has all of its methods."""
    scope: Mapping[str, Any]
    value: Any = None
    """The function or the class. A constant has none."""

    @functools.cached_property
    def node(self) -> ast.stmt:
        return ast.parse(self.text).body[0]

    @functools.cached_property
    def names(self) -> list[str]:
        """What it defines. One assignment may define several constants."""
        return reach.bound_names(self.node)

    @functools.cached_property
    def local_names(self) -> set[str]:
        if not isinstance(self.node, ast.FunctionDef):
            return set()
        nodes = list(ast.walk(self.node))
        stored = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
        imported = (n.asname or n.name for n in nodes if isinstance(n, ast.alias))
        return {*stored, *imported, *(n.arg for n in nodes if isinstance(n, ast.arg))}

    def without_methods(self, kept: Collection[str] = ()) -> str:
        """A class's text, less the methods that are not `kept`."""
        lines = self.text.splitlines()
        for method in reversed(reach.methods(self.node)):
            if method.name not in kept:
                span = reach.lines_of(method)
                first = span.start - 1
                while lines[first - 1].strip()[:1] in ("", "#"):
                    first -= 1
                del lines[first : span.stop - 1]
        text = re.sub(r"(?m)^(class .*:\n)\n", r"\1", "\n".join(lines))
        return text + ("\n    pass\n" if text.endswith(":") else "\n")

    def references(self, node: ast.AST) -> Iterator[Reference]:
        """Those within `node`, in the order of the text. Annotations do not count."""
        if found := self.reference(node):
            yield found
        else:
            for child in reach.evaluated_children(node):
                yield from self.references(child)

    def reference(self, node: ast.AST) -> Reference | None:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            is_global = node.id in self.scope and not node.id.startswith("__")
            if is_global and node.id not in self.local_names:
                return Reference(node, *origin(self.module, node.id), self.scope[node.id])
        elif isinstance(node, ast.Attribute) and (owner := self.reference(node.value)):
            module = owner.value
            if isinstance(module, ModuleType) and is_ours(module.__name__):
                # Not getattr, with which the DSL's facade would import the DSL.
                value = vars(module).get(node.attr)
                return Reference(node, *origin(module.__name__, node.attr), value)
        return None


@functools.cache
def of_function(function: Any) -> Definition:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    closure = {name: cell.cell_contents for name, cell in cells if name != "__class__"}
    scope = {**function.__globals__, **closure} if closure else function.__globals__
    missing = f"def {function.__name__.strip('<>')}():\n    ...  # Its source is not available.\n"
    text = _source(function) if function.__name__.isidentifier() else _as_def(function)
    return Definition(function.__module__, text or missing, scope, function)


@functools.cache
def of_class(kind: type) -> Definition:
    scope = vars(sys.modules[kind.__module__]) if kind.__module__ in sys.modules else {}
    return Definition(kind.__module__, _source(kind) or _rebuilt(kind), scope, kind)


@functools.cache
def of_constant(module: str, name: str) -> Definition | None:
    """With its comment and its docstring. None outside the package, as in a notebook's cell."""
    if module not in reach.FILES or name not in reach.top_level(module).bindings:
        return None
    statement = reach.top_level(module).bindings[name][0]
    is_assignment = isinstance(statement, ast.Assign | ast.AnnAssign)
    return _of_statement(module, statement) if is_assignment else None


def functions_of(member: Any) -> list[Any]:
    """The plain functions behind a method or a property."""
    parts = [getattr(member, part, None) for part in ("fget", "func", "__func__")]
    found = (inspect.unwrap(part) for part in (member, *parts) if callable(part))
    return list(dict.fromkeys(part for part in found if inspect.isfunction(part)))


@functools.cache
def _of_statement(module: str, statement: ast.stmt) -> Definition:
    lines = reach.SOURCES[module].decode().splitlines(keepends=True)
    first, last = statement.lineno - 1, statement.end_lineno or statement.lineno
    while lines[first - 1].startswith("#"):
        first -= 1
    text, rest = "".join(lines[first:last]), "".join(lines[last:])
    if rest.startswith('"""'):
        text += rest[: rest.index('"""', 3) + 3] + "\n"
    return Definition(module, textwrap.dedent(text), vars(sys.modules[module]))


@functools.cache
def origin(module: str, name: str) -> tuple[str, str]:
    """The module that binds a global name, and the name there, once imports have been followed."""
    while module in reach.FILES and name in (imports := reach.top_level(module).imports):
        module, name = imports[name]
        if f"{module}.{name}" in reach.FILES:
            break
    return module, name


def _source(item: Any) -> str | None:
    try:
        return textwrap.dedent(inspect.getsource(item))
    except (OSError, TypeError):
        return None


def _as_def(function: Any) -> str | None:
    """A lambda, written as a function. One line may hold several, so go by its columns."""
    code = function.__code__
    tree = ast.parse("".join(linecache.getlines(code.co_filename, function.__globals__)))
    starts = {(line, column) for line, _, column, _ in code.co_positions()}
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and (node.body.lineno, node.body.col_offset) in starts:
            return (
                f"def anonymous({ast.unparse(node.args)}):\n    return {ast.unparse(node.body)}\n"
            )
    return None


def _rebuilt(kind: type) -> str:
    """Python keeps no text of a class from a notebook's cell, but it does keep its methods'."""
    body = [
        f"{name}: Any" + (f" = {vars(kind)[name]!r}" if name in vars(kind) else "") + "\n"
        for name in inspect.get_annotations(kind)
    ]
    for member in vars(kind).values():
        body += filter(None, map(_source, functions_of(member)))
    options = vars(kind).get("__dataclass_params__")
    header = f"@dataclass(frozen={options.frozen})\n" if options else ""
    header += f"class {kind.__name__}({', '.join(base.__name__ for base in kind.__bases__)}):\n"
    return header + textwrap.indent("\n".join(body) or "pass\n", "    ")
