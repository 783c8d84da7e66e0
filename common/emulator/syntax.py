"""A parsed kernel: flat statements whose names resolve through nested scopes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple


class Name(NamedTuple):
    text: str
    negated: bool = False
    offset: int = 0


class Number(NamedTuple):
    """An integer, a float, or with `bits`, the bit pattern of a float of that size."""

    value: int | float
    bits: int = 0


class Pair(NamedTuple):
    """Two destinations, as in `d|p`."""

    first: Name
    second: Name


class Vector(NamedTuple):
    items: tuple[Operand, ...]


class Address(NamedTuple):
    base: Name | Number
    coordinates: Vector | None


Operand = Name | Number | Pair | Vector | Address


@dataclass(frozen=True, eq=False)
class Variable:
    """A register, a family of them such as `%r<9>`, or a variable in memory."""

    name: str
    space: str
    type: str
    line: int
    family_size: int = 0
    elements: int = 1
    """0 for the unsized array that stands for dynamic shared memory."""
    align: int = 0
    initial: Operand | None = None


@dataclass(eq=False)
class Scope:
    """A `{ }` block. Inline assembly repeats the same labels and registers in many of them."""

    parent: Scope | None = None
    variables: dict[str, Variable] = field(default_factory=dict)
    labels: dict[str, int] = field(default_factory=dict)
    label_lists: dict[str, tuple[Operand, ...]] = field(default_factory=dict)
    """Those of `.branchtargets`."""

    def variable(self, name: str) -> Variable | None:
        stem = name.rstrip("0123456789")
        scope: Scope | None = self
        while scope:
            found = scope.variables.get(name)
            if found and not found.family_size:
                return found
            family = scope.variables.get(stem + "<>")
            if family and stem != name and int(name[len(stem) :]) < family.family_size:
                return family
            scope = scope.parent
        return None

    def label_list(self, name: str) -> tuple[Operand, ...] | None:
        if name in self.label_lists:
            return self.label_lists[name]
        return self.parent.label_list(name) if self.parent else None

    def label(self, name: str) -> int | None:
        if name in self.labels:
            return self.labels[name]
        return self.parent.label(name) if self.parent else None


class Statement(NamedTuple):
    guard: Name | None
    opcode: str
    operands: tuple[Operand, ...]
    scope: Scope
    ptx_line: int
    file: str | None
    line: int
    caller: tuple[str | None, int] | None = None


@dataclass(eq=False)
class Entry:
    """A kernel. `attributes` holds directives such as `.reqntid`, without the dot."""

    target: str
    parameters: list[Variable]
    attributes: dict[str, tuple[int, ...]]
    statements: list[Statement] = field(default_factory=list)
    memory: list[Variable] = field(default_factory=list)
