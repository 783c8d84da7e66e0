"""From the text of a PTX module to its kernels."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Iterator
from typing import Any

import lark

from common.emulator.faults import PtxError
from common.emulator.locations import Locations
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

_RETURN = Name("the end of the call")
_DEEPEST = 100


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
        if any(isinstance(item, Vector) for item in items):
            raise PtxError(
                "braces are nested in an operand or an initialiser, which is not modelled"
            )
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

    files = [item for item in module.children if isinstance(item, lark.Token)]
    headers = {str(tree.children[0]): str(tree.children[1]) for tree in _trees(module, "header")}
    if headers.get(".address_size", "64") != "64":
        raise PtxError("only .address_size 64 is modelled")
    outer = [variable for tree in _trees(module, "variable") for variable in _variables(tree)]
    defined = [tree for tree in _trees(module, "function") if any(_trees(tree, "block"))]
    functions = {_name(tree): tree for tree in defined if ".func" in tree.children}
    entries = {}
    for tree in (tree for tree in defined if ".entry" in tree.children):
        attributes = {
            attribute.children[0][1:]: tuple(map(_integer, attribute.children[1:]))
            for attribute in _trees(tree, "attribute")
        }
        target, parameters = headers.get(".target", ""), _parameters(tree)
        entry = entries[_name(tree)] = Entry(target, parameters, attributes, memory=[*outer])
        names = Scope(variables={variable.name: variable for variable in (*outer, *parameters)})
        flattener = _Flattener(entry, names, Locations(files), functions)
        flattener.block(next(_trees(tree, "block")), Scope(names))
    return entries


class _Flattener:
    """Appends a kernel's statements to its entry, with the body of each device function inlined."""

    def __init__(
        self, entry: Entry, module: Scope, locations: Locations, functions: dict[str, Any]
    ) -> None:
        self._entry, self._module, self._functions = entry, module, functions
        self._locations = locations
        self._calls: list[str] = []
        self._depth = 0

    def block(self, tree: Any, scope: Scope) -> None:
        self._depth += 1
        if self._depth > _DEEPEST:
            raise PtxError(
                f"blocks and calls are nested over {_DEEPEST} deep, which is not modelled"
            )
        for item in tree.children:
            if isinstance(item, lark.Token):
                self._locations.note(item)
            elif item.data == "block":
                self.block(item, Scope(scope))
            elif item.data == "label_list":
                name, *labels = item.children
                scope.label_lists[str(name)] = (*labels,)
            elif item.data == "label":
                (label,) = item.children
                if label in scope.labels:
                    raise PtxError(f"label {label} is defined twice", label.line)
                scope.labels[str(label)] = len(self._entry.statements)
            elif item.data == "variable":
                for variable in _variables(item):
                    self._declare(variable, scope)
            elif item.data == "statement":
                guard, opcode, *operands = item.children
                where = (scope, opcode.line, *self._locations.line, self._locations.caller)
                self._statement(Statement(guard, str(opcode), tuple(operands), *where))
        self._depth -= 1

    def _declare(self, variable: Variable, scope: Scope) -> None:
        if (
            variable.space == "param"
        ):  # A call's argument or result, which each thread has its own of.
            variable = dataclasses.replace(variable, space="local")
        scope.variables[variable.name + "<>" * bool(variable.family_size)] = variable
        if variable.space != "reg":
            self._entry.memory.append(variable)

    def _statement(self, statement: Statement) -> None:
        base, *modifiers = statement.opcode.split(".")
        callee = next((item.text for item in statement.operands if isinstance(item, Name)), "")
        if base == "call" and callee in self._functions:
            self._inline(statement, callee)
            return
        if base == "ret" and self._calls:
            statement = statement._replace(opcode="bra", operands=(_RETURN,))
        elif {"param", "param::func"} & set(modifiers) and _addresses_local(statement):
            statement = statement._replace(
                opcode=re.sub(r"param(::func)?", "local", statement.opcode)
            )
        self._entry.statements.append(statement)

    def _inline(self, call: Statement, name: str) -> None:
        function = self._functions[name]
        if name in self._calls:
            raise PtxError(f"{name} calls itself, and recursion is not modelled", call.ptx_line)
        lists = (operand.items for operand in call.operands if isinstance(operand, Vector))
        passed = [item for items in lists for item in items]
        actual = [
            v for item in passed if isinstance(item, Name) and (v := call.scope.variable(item.text))
        ]
        formal = _parameters(function)
        if len(actual) != len(formal) or any(variable.space != "local" for variable in actual):
            raise PtxError(f"a call of {name} needs {len(formal)} .param variables", call.ptx_line)

        bound = {mine.name: theirs for mine, theirs in zip(formal, actual, strict=True)}
        scope = Scope(self._module, bound)
        if call.guard:
            skip = call.guard._replace(negated=not call.guard.negated)
            around = Scope(call.scope, labels=scope.labels)
            self._statement(
                call._replace(guard=skip, opcode="bra", operands=(_RETURN,), scope=around)
            )
        self._calls.append(name)
        self.block(next(_trees(function, "block")), Scope(scope))
        self._calls.pop()
        scope.labels[_RETURN.text] = len(self._entry.statements)


def _addresses_local(statement: Statement) -> bool:
    bases = (operand.base for operand in statement.operands if isinstance(operand, Address))
    variables = (statement.scope.variable(base.text) for base in bases if isinstance(base, Name))
    return any(variable and variable.space == "local" for variable in variables)


def _name(function: Any) -> str:
    return next(str(child) for child in function.children if getattr(child, "type", "") == "WORD")


def _parameters(function: Any) -> list[Variable]:
    """A device function's result comes first."""
    declarations = (item for group in _trees(function, "parameters") for item in group.children)
    return [variable for declaration in declarations for variable in _variables(declaration)]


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
