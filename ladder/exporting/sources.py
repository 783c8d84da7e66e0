"""A function's syntax tree with its comments, and what a function does when it is simply run."""

from __future__ import annotations

import ast
import functools
import inspect
import io
import re
import sys
import tokenize
from collections.abc import Callable, Collection, Mapping, Sequence
from types import CodeType, FrameType
from typing import Any

from common.device import dsl
from common.listing import definition
from ladder.exporting.program import ExportError, notes

_JIT = dsl.jit(lambda: None).__code__
_FOR_TOOLS = re.compile(r"\s*# (noqa|type: ignore|fmt:|pragma).*")
_NOT_FIXED = ("cutlass", "torch", "cuda", "random", "time", "os", "posix", "_io")
"""Code that enters these packages emits instructions, or may give another answer next time."""


class NotFixed(BaseException):
    """Raised through the code that is being tried, which must not be able to catch it."""


def layers(function: Any) -> list[Any]:
    """A decorated function, and each one inside it."""
    inner = getattr(function, "__wrapped__", None)
    return [function, *(layers(inner) if inner else [])]


def is_jit(function: Any) -> bool:
    wrappers = (getattr(layer, "__code__", None) for layer in layers(function)[:-1])
    return any(code is _JIT or (code and "cutlass" in code.co_filename) for code in wrappers)


@functools.cache
def tree_of(function: Any) -> ast.FunctionDef:
    text = definition.of_function(function).text
    if "Its source is not available" in text:
        raise ExportError(
            f"Python has not kept the source of {function.__name__}. Define it in a file or in a "
            "notebook's cell"
        )
    node = parsed(text).body[0]
    assert isinstance(node, ast.FunctionDef)
    return node


def parsed(text: str) -> ast.Module:
    """Each statement has its `notes`, and each number the `text` in which it was written."""
    tree, lines = ast.parse(text), text.splitlines()
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments = {t.start[0]: t.string for t in tokens if t.type == tokenize.COMMENT}
    comments = {line: kept for line, c in comments.items() if (kept := _FOR_TOOLS.sub("", c))}
    alone = {line for line in comments if lines[line - 1].lstrip().startswith("#")}
    nodes: list[Any] = list(ast.walk(tree))
    for node in nodes:
        if isinstance(node, ast.Constant) and type(node.value) in (int, float):
            vars(node)["text"] = ast.get_source_segment(text, node)
    for node in (each for each in reversed(nodes) if isinstance(each, ast.stmt)):
        own, first = notes(node), node.lineno
        above: list[str] = []
        while first - 1 in alone and first - 1 in comments:
            above.insert(0, comments.pop(first := first - 1).removeprefix("#").strip())
        own.above = [f"# {' '.join(above)}"] * bool(above)
        own.after_blank_line = first > 1 and not lines[first - 2].strip()
        body = getattr(node, "body", None)
        last = body[0].lineno - 1 if body else node.end_lineno
        inside = [line for line in range(node.lineno, (last or 0) + 1) if line in comments]
        for line in inside:
            ends = [n for n in ast.walk(node) if isinstance(n, ast.BinOp) and n.end_lineno == line]
            if line == last and line not in alone:
                own.beside = comments.pop(line)
            elif ends and line not in alone:
                notes(ends[0]).beside = comments.pop(line)
            else:
                own.above.append(comments.pop(line))
    return tree


def described(statements: Sequence[ast.stmt], name: str) -> tuple[Any, str]:
    """The assignment to `name` among them, and what its comments and its docstring say."""
    for statement, following in zip(statements, [*statements[1:], None], strict=True):
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        if any(getattr(n, "id", "") == name for t in targets if t for n in ast.walk(t)):
            own, doc = notes(statement), getattr(following, "value", None)
            said = [line.removeprefix("#").strip() for line in (*own.above, own.beside)]
            if isinstance(following, ast.Expr) and isinstance(doc, ast.Constant):
                said.append(str(doc.value))
            return statement, " ".join(" ".join(said).split())
    return None, ""


def still_true(docstring: str | None, dropped: Collection[str]) -> str:
    """Without the later paragraphs that list parameters, or that are about one which has gone."""
    first, *rest = inspect.cleandoc(docstring or "").split("\n\n")
    kept = (
        paragraph
        for paragraph in rest
        if not paragraph.startswith(("Args:", "Attributes:"))
        if not any(re.search(rf"`[^`]*\b{name}\b[^`]*`", paragraph) for name in dropped)
    )
    return "\n\n".join([first, *kept])


def constant_in(module: str, name: str) -> tuple[Any, str]:
    found = definition.of_constant(module, name)
    return described(parsed(found.text).body, name) if found else (None, "")


def field_in(kind: type, name: str) -> tuple[Any, str]:
    """As the nearest class that has the field declares it."""
    for base in kind.__mro__:
        if name in inspect.get_annotations(base) or name in vars(base):
            return described(_class_body(base), name)
    return None, ""


@functools.cache
def _class_body(kind: type) -> list[ast.stmt]:
    try:
        return list(getattr(parsed(definition.of_class(kind).text).body[0], "body", []))
    except SyntaxError:  # A cell's class is rebuilt from its values, which may have no source.
        return []


def tried(
    function: Callable[..., Any],
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    barred: Collection[CodeType],
) -> Any:
    """Its result, if that is plain Python's work. Otherwise this raises `NotFixed`."""

    def watch(frame: FrameType, event: str, callee: Any) -> None:
        if event == "call":
            module = frame.f_globals.get("__name__", "")
            if module == dsl.__name__ or frame.f_code in barred:
                raise NotFixed
        else:
            module = getattr(callee, "__module__", "") if event == "c_call" else ""
        if (module or "").partition(".")[0] in _NOT_FIXED:
            raise NotFixed

    before = sys.getprofile()
    sys.setprofile(watch)
    try:
        return function(*args, **keywords)
    except Exception:  # If the call is ever made, the file will raise the same.
        raise NotFixed from None
    finally:
        sys.setprofile(before)
