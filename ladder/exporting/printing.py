"""Give every definition its name and its place, and print them as ruff would."""

from __future__ import annotations

import ast
import builtins
import itertools
import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

from ladder.exporting.program import (
    TOKEN,
    ExportError,
    Item,
    Kind,
    Notes,
    Program,
    Section,
    assignment,
    changed,
    load,
    local_names,
    notes,
    rebuilt,
    with_notes_of,
)

WIDTH = 120
_BESIDE = "#<"
"""It starts a line that belongs at the end of the one before."""
_BITWISE = (ast.LShift, ast.RShift, ast.BitAnd, ast.BitXor)


def printed(program: Program, items: list[Item], docstring: str) -> str:
    printer = _Printer(program, items)
    imports = [printer.import_line(item) for item in items if item.kind is Kind.IMPORT]
    parts = [f'"""{docstring}"""\n', *imports]
    for section in Section:
        own = sorted((item for item in items if item.section is section), key=printer.place)
        if texts := [text for item in own for text in printer.with_what_it_needs(item)]:
            parts += [f"\n# ──── {section.value} ".ljust(WIDTH + 1, "─") + "\n", *texts]
    text = "\n".join([*parts, 'if __name__ == "__main__":\n    main()\n'])
    fixes = ("--select=I,F401,C410,B009,UP018,UP034", "--fix-only", "--unsafe-fixes")
    return _ruff(_ruff(text, "check", *fixes), "format")


def _ruff(text: str, *command: str) -> str:
    options = ["--isolated", "--no-cache", "--quiet", f"--line-length={WIDTH}", "-"]
    done = subprocess.run(
        [sys.executable, "-m", "ruff", *command, *options],
        input=text,
        capture_output=True,
        encoding="utf-8",
    )
    if done.returncode:
        raise ExportError(f"ruff could not format the file: {done.stderr.strip()}")
    return done.stdout


class _Printer:
    def __init__(self, program: Program, items: list[Item]) -> None:
        self._program, self._items, self._written = program, items, set[Item]()
        self._names = _unique_names(program, items)

    def import_line(self, item: Item) -> str:
        (module, member), name = item.node, self._names[item.token]
        line = f"from {module} import {member}" if member else f"import {module}"
        return f"{line} as {name}" if name != (member or module) else line

    def place(self, item: Item) -> tuple[int, bool, str]:
        """Within a section: chosen values, then derived ones, then code in the order of its use."""
        if item.kind is not Kind.CONSTANT or item.section is Section.SHARED:
            return 2, False, ""
        named = list(self._program.named_in(item.node))
        if any(each.kind is Kind.FUNCTION for each in named):
            return 2, False, ""
        return bool(named), not item.is_chosen, self._names[item.token]

    def with_what_it_needs(self, item: Item) -> Iterator[str]:
        """Python must have met a base, a decorator or a default before it meets the definition."""
        if item in self._written or item.kind is Kind.IMPORT or item.owner:
            return
        self._written.add(item)
        methods = [each for each in self._items if each.owner is item]
        methods.sort(key=lambda method: method.names[0] != "__init__")
        for each in (item, *methods):
            is_function = each.kind is Kind.FUNCTION
            for part in (each.node.args, *each.node.decorator_list) if is_function else [each.node]:
                for needed in self._program.named_in(part):
                    for called in self._program.reachable([needed] * (item.kind is Kind.CONSTANT)):
                        is_run = item.section is not Section.HOST and called.kind is Kind.FUNCTION
                        yield from self.with_what_it_needs(called) if is_run else ()
                    yield from self.with_what_it_needs(needed)
        if item.kind is Kind.CONSTANT:
            yield self._constant(item)
        elif item.kind is Kind.FUNCTION:
            yield self._function(item, 0)
        else:
            node = self._named(item.node)
            body = [*_docstring(item.comment, 1), *_block(node.body, 1)]
            text = _text(changed(node, body=body or [ast.Pass()] * (not methods)))
            parts = (textwrap.indent(self._function(each, 1), "    ") for each in methods)
            yield "\n".join([text, *parts])

    def _constant(self, item: Item) -> str:
        node = self._named(item.node)
        line = f"{self._names[item.token]} = {_text(_expression(node, 0))}"
        is_derived = any(isinstance(each, ast.Name) for each in ast.walk(node))
        value = str(item.value) if is_derived and type(item.value) in (int, float) else ""
        if len(both := f"{line}  # {'. '.join(filter(None, [value, item.comment]))}") <= WIDTH:
            return both.removesuffix("  # ")
        return "\n".join([*_wrapped(item.comment, 0), line + f"  # {value}" * bool(value)])

    def _function(self, item: Item, depth: int) -> str:
        node = self._named(item.node)
        decorators = [*node.decorator_list, *[load("property")] * item.is_property]
        if item.is_jit and not node.decorator_list:
            decorators.append(load("cute.jit"))
        body = [*_docstring(item.comment, depth + 1), *_block(node.body, depth + 1)]
        return _text(changed(node, body=body or [ast.Pass()], decorator_list=decorators))

    def _named(self, tree: Any) -> Any:
        def name(node: Any) -> Any:
            if isinstance(node, ast.Call) and getattr(node.func, "is_property", False):
                return node.func
            if isinstance(node, ast.Attribute) and (method := self._program.item_of(node)):
                node.is_property = method.is_property  # type: ignore[attr-defined]
            for field in ("id", "attr", "name", "value"):
                if isinstance(text := getattr(node, field, None), str):
                    setattr(node, field, TOKEN.sub(lambda m: self._names.get(m[0], "object"), text))
            return node

        return rebuilt(tree, name)


def _unique_names(program: Program, items: list[Item]) -> dict[str, str]:
    """No name is hidden by a variable of a function that uses it."""
    hidden: dict[Item, set[str]] = {item: set() for item in items}
    for item in items:
        for used in program.named_in(item.node) if item.kind is Kind.FUNCTION else ():
            hidden[used] |= local_names(item.node)
    names, taken = {}, {(None, name) for name in (*vars(builtins), *keyword.kwlist)}

    def rank(item: Item) -> tuple[bool, bool, int]:
        return not item.is_pinned, item.kind is not Kind.IMPORT, len(item.names)

    for item in sorted(items, key=rank):
        has_siblings = sum(other.value is item.value for other in items) > 1
        choices = [
            *[f"{item.names[0]}_{item.mark}"] * bool(item.mark and has_siblings),
            *item.names,
        ]
        numbered = (f"{item.names[-1]}_{number}" for number in range(2, len(items) + 2))
        scope: Any = item.owner
        names[item.token] = name = next(
            each
            for each in itertools.chain(choices, numbered)
            if (scope, each) not in taken and (scope or each not in hidden[item])
        )
        taken.add((scope, name))
    return names


def _text(node: Any) -> str:
    return re.sub(rf"\n *{_BESIDE}", "  #", ast.unparse(ast.fix_missing_locations(node)))


def _raw(text: str) -> ast.stmt:
    return ast.Expr(load(text))


def _docstring(text: str, depth: int) -> list[ast.stmt]:
    text = text.replace("\\", "\\\\").replace('"""', "'''")
    room, paragraphs = WIDTH - 4 * depth, text.split("\n\n")
    if len(joined := " ".join(text.split())) + 6 <= room:
        paragraphs = [joined]
    text = "\n\n".join(
        each if "\n " in each else textwrap.fill(each, room - 3, break_on_hyphens=False)
        for each in paragraphs
    )
    ending = "\n" if "\n" in text else " " * text.endswith('"')
    return [_raw(f'"""{text}{ending}"""'.replace("\n", "\n" + "    " * depth))] * bool(text)


def _wrapped(comment: str, depth: int) -> list[str]:
    room = WIDTH - 4 * depth
    return textwrap.wrap(comment, room, initial_indent="# ", subsequent_indent="# ")


def _block(statements: list[Any], depth: int) -> list[ast.stmt]:
    written: list[Any] = []
    for index, statement in enumerate(statements):
        own = notes(statement)
        node: Any = changed(statement)
        above, beside = list(own.above), own.beside
        for name, part in ast.iter_fields(node):
            if isinstance(part, list) and part and isinstance(part[0], ast.stmt):
                is_elif = name == "orelse" and len(part) == 1 and isinstance(part[0], ast.If)
                if is_elif:  # A comment above it would part the `else` from the `if`.
                    inner, first = notes(part[0]), notes(vars(part[0])["body"][0])
                    first.above, inner.above = [*inner.above, *first.above], []
                setattr(node, name, _block(part, depth + (not is_elif)))
            elif isinstance(part, ast.expr) and name != "target":
                setattr(node, name, _expression(part, depth))
        if hoisted := _with_instruction_apart(statement, depth):
            written += [_raw("")] * (own.after_blank_line and index > 0) + _block(hoisted, depth)
            continue
        length = (
            2 + 4 * depth + len(ast.unparse(ast.fix_missing_locations(node)).partition("\n")[0])
        )
        if len(above) == 1 and not beside and not hasattr(node, "body") and own.may_go_beside:
            above, beside = [], above[0]
        if beside and length + 2 + len(beside) > WIDTH:
            above, beside = [*above, beside], ""
        above = [line for each in above for line in _wrapped(each.removeprefix("#").strip(), depth)]
        trailer = [_raw(_BESIDE + beside[1:])] * bool(beside)
        if hasattr(node, "body"):
            node.body, trailer = [*trailer, *node.body], []
        written += [*[_raw("")] * (own.after_blank_line and index > 0), *map(_raw, above)]
        written += [node, *trailer]
    return written


def _with_instruction_apart(statement: Any, depth: int) -> list[ast.stmt] | None:
    """A long call of `ptx` takes a line for each operand, unless its text is named first."""
    if hasattr(statement, "body"):
        return None
    calls: list[Any] = [
        n for n in ast.walk(statement) if getattr(getattr(n, "func", 0), "id", "") == "ptx"
    ]
    if len(calls) != 1 or not isinstance(text := calls[0].args[0], ast.Constant | ast.JoinedStr):
        return None
    is_free = not local_names(statement) & {getattr(n, "id", "") for n in ast.walk(text)}
    operands = len(ast.unparse(calls[0])) - len("ptx()") + 4 * (depth + 1)
    if operands <= WIDTH or not is_free or len(calls[0].keywords) < 2:
        return None
    rest = rebuilt(statement, lambda n: load("asm") if ast.dump(n) == ast.dump(text) else n)
    if "asm" in {getattr(n, "id", "") for n in ast.walk(statement)}:
        return None
    return [*with_notes_of(statement, [assignment("asm", text)]), changed(rest, notes=Notes())]


def _expression(tree: ast.expr, depth: int) -> ast.expr:
    """With numbers and strings as a person would write them, and the comments inside it."""
    has_comments = False

    def spell(node: Any) -> Any:
        nonlocal has_comments
        if isinstance(node, ast.Constant) and vars(node).get("text"):
            return load(vars(node)["text"])
        # Python's own printer puts needless brackets round these.
        if isinstance(node, ast.BoolOp):
            loose = (ast.Compare, ast.UnaryOp)
            node.values = [load(ast.unparse(x)) if isinstance(x, loose) else x for x in node.values]
        if isinstance(node, ast.Call):
            is_alone = len(node.args) == 1 and not node.keywords
            bare = (ast.NamedExpr, *[ast.GeneratorExp] * is_alone)
            node.args = [
                load(ast.unparse(x)[1:-1]) if isinstance(x, bare) else x for x in node.args
            ]
        if isinstance(node, ast.BinOp):
            for side in ("left", "right") if isinstance(node.op, _BITWISE) else ():
                inner = getattr(node, side)
                if isinstance(inner, ast.BinOp) and type(inner.op) is not type(node.op):
                    setattr(node, side, load(f"({ast.unparse(inner)})"))
            leaf = node
            while isinstance(leaf.right, ast.BinOp):
                leaf = leaf.right
            if (comment := notes(node).beside) and not isinstance(leaf.right, ast.Compare):
                leaf.right, has_comments = load(f"{ast.unparse(leaf.right)}  {comment}\n"), True
        return node

    def long_strings(node: Any) -> Any:
        if isinstance(node, ast.JoinedStr) or isinstance(getattr(node, "value", None), str):
            return _string(node, depth)
        if isinstance(node, ast.AST):
            return changed(node, **{k: long_strings(v) for k, v in ast.iter_fields(node)})
        return [long_strings(each) for each in node] if isinstance(node, list) else node

    written: ast.expr = rebuilt(long_strings(tree), spell)
    if has_comments:
        return load(f"({ast.unparse(written)}\n)")
    is_bare = isinstance(written, ast.Tuple) and len(written.elts) > 1
    return load(ast.unparse(written)[1:-1]) if is_bare else written


def _string(node: Any, depth: int) -> ast.expr:
    """PTX of several lines keeps them, and a string too long for one is cut between words."""
    words, is_formatted = list[str](), isinstance(node, ast.JoinedStr)
    for part in node.values if is_formatted else [node]:
        if isinstance(part, ast.Constant):
            text = str(part.value)
            if re.search(r'["\\]', text) or not text.replace("\n", "").isprintable():
                return node  # type: ignore[no-any-return]
            text = text.replace("{", "{{").replace("}", "}}") if is_formatted else text
            words += re.split(r"(?<= )(?! )|(?=\.[a-z])", text)
        else:
            words.append(ast.unparse(ast.JoinedStr([part]))[2:-1])
    if re.search(r";\n", whole := "".join(words)):
        return load("f" * is_formatted + f'"""{whole}"""')
    room, lines = WIDTH - 4 * depth - 8, [""]
    for word in (word.replace("\n", "\\n") for word in words):
        if len(lines[-1] + word) > room:
            lines.append("")
        lines[-1] += word
    if len(lines) == 1:
        return node  # type: ignore[no-any-return]
    return load(" ".join("f" * (is_formatted and "{" in x) + f'"{x}"' for x in lines))
