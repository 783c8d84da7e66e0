"""From the text of a PTX module to its kernels."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import lark

from common.emulator.faults import PtxError
from common.emulator.syntax import (
    Address,
    Entry,
    Name,
    Number,
    Pair,
    Scope,
    Statement,
    Variable,
    Vector,
)


@lark.v_args(inline=True)
class _Operands(lark.Transformer[lark.Token, Any]):
    def name(self, negated: str | None, word: str) -> Name:
        return Name(str(word), bool(negated))

    def number(self, minus: str | None, token: lark.Token) -> Number:
        number = _number(token)
        if minus and number.bits:
            return Number(int(number.value) ^ 1 << number.bits - 1, number.bits)
        return Number(-number.value) if minus else number

    def pair(self, first: str, second: str) -> Pair:
        return Pair(Name(str(first)), Name(str(second)))

    def vector(self, *items: Any) -> Vector:
        return Vector(items)

    def displaced(self, word: str, offset: Number) -> Name:
        return Name(str(word), offset=int(offset.value))

    def address(self, base: Name | Number, coordinates: Vector | None) -> Address:
        return Address(base, coordinates)


@functools.cache
def _grammar() -> lark.Lark:
    return lark.Lark.open("ptx.lark", rel_to=__file__, parser="lalr", transformer=_Operands())


def parse(text: str) -> dict[str, Entry]:
    try:
        module: Any = _grammar().parse(text)
    except lark.UnexpectedInput as error:
        lines = text.split("\n")
        line = error.line if error.line > 0 else len(lines)
        raise PtxError(f"cannot parse `{lines[line - 1].strip()[:120]}`", line) from None

    files = {
        int(match[1]): match[2]
        for item in module.children
        if isinstance(item, lark.Token) and (match := re.match(r'\.file\s+(\d+)\s+"(.*?)"', item))
    }
    headers = {str(tree.children[0]): str(tree.children[1]) for tree in _trees(module, "header")}
    if headers.get(".address_size", "64") != "64":
        raise PtxError("only .address_size 64 is modelled")
    outer = [variable for tree in _trees(module, "variable") for variable in _variables(tree)]
    entries = (
        _entry(tree, headers.get(".target", ""), outer, files)
        for tree in _trees(module, "function")
        if ".entry" in tree.children and any(_trees(tree, "block"))
    )
    return {entry.name: entry for entry in entries}


def _entry(tree: Any, target: str, outer: list[Variable], files: dict[int, str]) -> Entry:
    name = next(str(child) for child in tree.children if getattr(child, "type", "") == "WORD")
    parameters = [
        variable
        for group in _trees(tree, "parameters")
        for parameter in group.children
        for variable in _variables(parameter)
    ]
    attributes = {
        attribute.children[0][1:]: tuple(map(_integer, attribute.children[1:]))
        for attribute in _trees(tree, "attribute")
    }
    entry = Entry(name, target, parameters, attributes, memory=[*outer])
    location: tuple[str | None, int] = (None, 0)

    def flatten(block: Any, scope: Scope) -> None:
        nonlocal location
        for item in block.children:
            if isinstance(item, lark.Token):
                if (loc := re.match(r"\.loc\s+(\d+)\s+(\d+)", item)) and int(loc[2]):
                    location = files.get(int(loc[1])), int(loc[2])
            elif item.data == "block":
                flatten(item, Scope(scope))
            elif item.data == "label":
                (label,) = item.children
                if label in scope.labels:
                    raise PtxError(f"label {label} is defined twice", label.line)
                scope.labels[str(label)] = len(entry.statements)
            elif item.data == "variable":
                for variable in _variables(item):
                    scope.variables[variable.name + "<>" * bool(variable.family_size)] = variable
                    if variable.space != "reg":
                        entry.memory.append(variable)
            elif item.data == "statement":
                guard, opcode, *operands = item.children
                entry.statements.append(
                    Statement(guard, str(opcode), tuple(operands), scope, opcode.line, *location)
                )

    visible = Scope(variables={variable.name: variable for variable in (*outer, *parameters)})
    flatten(next(_trees(tree, "block")), Scope(visible))
    return entry


def _variables(tree: Any) -> Iterator[Variable]:
    space = next(child for child in tree.children if getattr(child, "type", "") == "SPACE")
    words = next(_trees(tree, "qualifiers")).children
    if ".ptr" in words:  # What follows describes the memory pointed to.
        words = words[: words.index(".ptr")]
    types = [word[1:] for word in words if re.fullmatch(r"\.(pred|b?[busf]\d+(x2)?)", word)]
    aligns = [_integer(word) for word in words if word.type == "NUMBER"]
    if len(types) != 1 or len(words) != 1 + 2 * len(aligns):
        raise PtxError(f"the declaration `{space} {' '.join(words)}` is not modelled", space.line)
    initial = tree.children[-1] if isinstance(tree.children[-1], tuple) else None
    for declarator in _trees(tree, "declarator"):
        name, family, *extents = declarator.children
        yield Variable(
            str(name),
            space[1:],
            types[0],
            space.line,
            family_size=_integer(family) if family else 0,
            elements=math.prod(_integer(e.children[0]) if e.children[0] else 0 for e in extents),
            align=max(aligns, default=0),
            initial=initial,  # type: ignore[arg-type]
        )


def _trees(tree: Any, rule: str) -> Iterator[Any]:
    return (child for child in tree.children if isinstance(child, lark.Tree) and child.data == rule)


def _integer(token: lark.Token) -> int:
    return int(_number(token).value)


def _number(token: lark.Token) -> Number:
    text = token.lower().removesuffix("u")
    try:
        if text[:2] in ("0f", "0d"):
            return Number(int(text[2:], 16), bits=32 if text[1] == "f" else 64)
        if "." in text:
            return Number(float(text))
        return Number(int(text, 8 if text.isdigit() and text[0] == "0" else 0))
    except ValueError:
        raise PtxError(f"`{token}` is not a number", token.line) from None
