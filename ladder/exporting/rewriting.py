"""Make a definition's text fit one flat file: new names, no annotations, no dead branches."""

from __future__ import annotations

import ast
import builtins
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from common.listing.definition import Definition, Reference, is_ours
from common.listing.walk import branch_taken
from common.runtime import reach

_WIDTH = 100


class _Edit(NamedTuple):
    """Lines count from 1, and columns in bytes, as in Python's syntax trees."""

    start: tuple[int, int]
    end: tuple[int, int]
    text: str


def rewritten(source: Definition, name: str, spell: Callable[[Reference], str]) -> str:
    """A function or a constant under `name`, with each reference as `spell` gives it."""
    node, edits = source.node, list[_Edit]()
    if isinstance(node, ast.FunctionDef):
        edits.append(_signature(source, node, name, spell))
        parts: list[Any] = [*node.decorator_list, *node.body]
    elif isinstance(node, ast.AnnAssign) and node.value:
        edits.append(_Edit(_start(node), _end(node.annotation), name))
        parts = [node.value]
    else:
        assert isinstance(node, ast.Assign)
        if isinstance(node.targets[0], ast.Name):
            edits.append(_replacing(node.targets[0], name))
        parts = [node.value]
    for part in parts:
        edits += _edits(source, part, spell)
    return _applied(source.text, edits)


def rewritten_class(
    source: Definition, name: str, methods: list[str], spell: Callable[[Reference], str]
) -> str:
    """Its header and its fields, followed by `methods`, which are rewritten already."""
    bare = Definition(source.module, source.without_methods(), source.scope, source.value)
    node = bare.node
    assert isinstance(node, ast.ClassDef)
    # Type parameters mean nothing once the annotations are gone.
    bases = [base.value if isinstance(base, ast.Subscript) else base for base in node.bases]
    spelled = [_spelled(bare, base, spell) for base in bases if ast.unparse(base) != "Generic"]
    header = f"class {name}({', '.join(spelled)}):".replace("():", ":")
    edits = [_Edit(_start(node), _end_of_header(bare.text, node), header)]
    for part in (*node.decorator_list, *node.body):
        edits += _edits(bare, part, spell)
    text = _applied(bare.text, edits)
    if methods:
        text = text.removesuffix("    pass\n")
    text = "\n".join([text, *(textwrap.indent(method, "    ") for method in methods)])
    return text.replace(f"{header}\n\n", f"{header}\n")


def _edits(source: Definition, node: ast.AST, spell: Callable[[Reference], str]) -> Iterator[_Edit]:
    if found := source.reference(node):
        if (text := spell(found)) != ast.unparse(node):
            yield _replacing(found.node, text)
        return
    if isinstance(node, ast.AnnAssign):
        yield _annotation(source, node)
    elif isinstance(node, ast.arg | ast.FunctionDef):  # Of an inner function.
        annotation = node.annotation if isinstance(node, ast.arg) else node.returns
        if annotation and any(is_ours(each.module) for each in source.references(annotation)):
            yield _replacing(annotation, "Any")
    elif isinstance(node, ast.If | ast.IfExp) and (taken := branch_taken(source, node, {})):
        yield _only(source, node, taken, spell)
        return
    for child in reach.evaluated_children(node):
        yield from _edits(source, child, spell)


def _annotation(source: Definition, node: ast.AnnAssign) -> _Edit:
    """A dataclass's field must keep one, and may keep its own if that names only builtins."""
    text = ast.unparse(node.annotation)
    if isinstance(source.node, ast.FunctionDef) and node.value:
        return _Edit(_end(node.target), _end(node.annotation), "")
    if text.startswith("ClassVar"):
        return _replacing(node.annotation, "ClassVar")
    names = (each.id for each in ast.walk(node.annotation) if isinstance(each, ast.Name))
    return _replacing(node.annotation, text if set(names) <= vars(builtins).keys() else "Any")


def _only(
    source: Definition, branch: Any, taken: list[Any], spell: Callable[[Reference], str]
) -> _Edit:
    edits = [edit for part in taken for edit in _edits(source, part, spell)]
    first, last = "\0first\0", "\0last\0"
    marks = [_Edit(at := _start(taken[0]), at, first), _Edit(at := _end(taken[-1]), at, last)]
    text = _applied(source.text, [*edits, *marks]).partition(first)[2].partition(last)[0]
    return _replacing(branch, text.replace("\n    ", "\n") if isinstance(branch, ast.If) else text)


def _signature(
    source: Definition, node: ast.FunctionDef, name: str, spell: Callable[[Reference], str]
) -> _Edit:
    args = ast.parse(source.text).body[0].args  # type: ignore[attr-defined]
    for arg in ast.walk(args):
        if isinstance(arg, ast.arg):
            arg.annotation = None
    for defaults in (args.defaults, args.kw_defaults):
        defaults[:] = [each and ast.Name(_spelled(source, each, spell)) for each in defaults]
    text = f"def {name}({ast.unparse(args)}):"
    if len(text) > _WIDTH - 4:
        listed = textwrap.fill(ast.unparse(args), _WIDTH - 8, break_long_words=False)
        text = f"def {name}(\n{textwrap.indent(listed, '    ')}\n):"
    return _Edit(_start(node), _end_of_header(source.text, node), text)


def _spelled(source: Definition, node: ast.expr, spell: Callable[[Reference], str]) -> str:
    whole = Definition(source.module, ast.unparse(node), source.scope)
    return _applied(whole.text, list(_edits(whole, whole.node, spell)))


def _end_of_header(text: str, node: ast.FunctionDef | ast.ClassDef) -> tuple[int, int]:
    """Just past the colon before the body."""
    lines, (line, column) = text.encode().splitlines(), _start(node.body[0])
    before = [*lines[: line - 1], lines[line - 1][:column]]
    code = [each.partition(b"  #")[0].rstrip() for each in before]
    last = max(i for i, each in enumerate(code) if each.endswith(b":") and b"#" not in each)
    return last + 1, len(code[last])


def _start(node: Any) -> tuple[int, int]:
    return node.lineno, node.col_offset


def _end(node: Any) -> tuple[int, int]:
    return node.end_lineno, node.end_col_offset


def _replacing(node: ast.AST, text: str) -> _Edit:
    return _Edit(_start(node), _end(node), text)


def _applied(text: str, edits: list[_Edit]) -> str:
    data, lines = text.encode(), text.encode().splitlines(keepends=True)
    for edit in sorted(edits, reverse=True):
        start, end = (sum(map(len, lines[: line - 1])) + column for line, column in edit[:2])
        data = data[:start] + edit.text.encode() + data[end:]
    return data.decode()
