"""How the file spells what is fixed: as a literal, an import or a named constant."""

from __future__ import annotations

import ast
import builtins
import enum
import inspect
import math
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import numpy as np
import torch

from common.device.shared import SharedPlan
from common.listing.definition import is_ours
from ladder.exporting.facts import Value, is_own, is_plain, is_same, static
from ladder.exporting.program import (
    ExportError,
    Item,
    Kind,
    Program,
    Section,
    attribute,
    call,
    load,
    rebuilt,
)


class Statics:
    def __init__(self, program: Program, stand_ins: Mapping[Any, Any]) -> None:
        self._program = program
        self._stand_ins = {k if isinstance(k, str) else id(k): v for k, v in stand_ins.items()}
        self._constants: dict[tuple[str, str], Item] = {}
        self._objects: dict[int, Item] = {}
        self._spellings: dict[tuple[int, str], tuple[Any, Value]] = {}
        self._labels: dict[Any, str] = {}

    def stand_in(self, value: Any) -> Any:
        """What the file has in place of a function or a class of the project's runtime."""
        name = f"{value.__module__}.{value.__qualname__}" if inspect.isfunction(value) else ""
        return self._stand_ins.get(id(value), self._stand_ins.get(name, value))

    def lift(self, value: Any, module: str = "", name: str = "") -> Value:
        """Any Python value. `module` and `name` say where it was found."""
        value = self.stand_in(value)
        if is_plain(value):
            return static(value, self.literal(value))
        if not is_own(value) and (node := self._imported(value, module, name)):
            return static(value, node)
        if id(value) not in self._objects:
            item = Item(Kind.OBJECT, [name or "object"], value=value)
            self._objects[id(value)] = self._program.add(item)
        return static(value, self._objects[id(value)].name)

    def literal(self, value: Any) -> ast.expr:
        """A container's parts may be objects."""
        if isinstance(value, dict):
            keys = [self.lift(key).node for key in value]
            return ast.Dict([*keys], [self.lift(each).node for each in value.values()])
        if isinstance(value, tuple | list | set):
            parts = [self.lift(each).node for each in value]
            if isinstance(value, set):
                return call(load("set"), ast.List(parts, ast.Load()))
            return (ast.List if isinstance(value, list) else ast.Tuple)(parts, ast.Load())
        if isinstance(value, torch.dtype):
            return attribute(self._program.imported("torch"), str(value).partition(".")[2])
        if isinstance(value, np.number):
            value = value.item()
        is_infinite = isinstance(value, float) and not math.isfinite(value)
        return ast.parse(f"float('{value}')" if is_infinite else repr(value), mode="eval").body

    def constant(self, names: list[str], value: Value, section: Section, comment: str) -> Value:
        """A name at the top of the file, unless `value` has one of that kind already."""
        node = value.closed.node
        known = self._program.item_of(node) if isinstance(node, ast.Name) else None
        if known and (known.section is section or known.kind is not Kind.CONSTANT):
            return value.closed
        if (key := (names[-1], ast.dump(node))) not in self._constants:
            names = [name.upper().strip("_") for name in names]
            item = Item(Kind.CONSTANT, names, section, node, value.value, comment)
            self._constants[key] = self._program.add(item)
        return static(value.value, self._constants[key].name)

    def spelling(self, owner: Any, name: str) -> Value | None:
        """How an object's attribute was written, where that is known."""
        return self._spellings.get((id(owner), name), (None, None))[1]

    def spell(self, owner: Any, name: str, value: Value) -> Value:
        self._spellings[id(owner), name] = owner, value.closed  # It keeps the id from being reused.
        return value.closed

    def label(self, value: Any, name: str = "") -> str:
        """The role or the attribute by which such an object was first reached."""
        key = id(value) if inspect.isroutine(value) else type(value)
        if name:
            self._labels.setdefault(key, name.strip("_").lower())
        return self._labels.get(key, "")

    def names_for(self, owner: Any, name: str) -> list[str]:
        """For a constant or a function that was an object's member."""
        name, label = name.strip("_"), self.label(owner) or snake(type(owner).__name__)
        if name == "call":
            return [label]
        is_clear = label in ("geometry", "roles") or "_" in name
        return [*[name] * is_clear, f"{label}_{name}"]

    def lay_out(self, plan: SharedPlan, round_up: ast.expr) -> None:
        """Write each offset in terms of the one before, so that they follow an edit of a size."""

        def code(text: str, **parts: ast.expr) -> ast.expr:
            node = ast.parse(text, mode="eval").body
            built: ast.expr = rebuilt(node, lambda n: parts.get(getattr(n, "id", ""), n))
            return built

        def size(part: Any, field: str) -> ast.expr:
            """A part that was declared outside the roles has lost its expressions."""
            if not (found := self.spelling(part, field)):
                found = self.lift(getattr(part, field))
                if part.slots > 1 and field != "align":
                    names = [f"{name.partition(' ')[0]}_{field}"]
                    found = self.constant(names, found, Section.SIZES, "")
            return self.spell(part, field, found).node

        end: ast.expr = ast.Constant(0)
        parts: list[Any] = [*plan.rings.values(), *plan.buffers.values()]
        for index, (name, span) in enumerate(plan.spans.items()):
            part, is_ring = parts[index], index < len(plan.rings)
            if not is_ring:
                end = code("f(end, align)", f=round_up, end=end, align=size(part, "align"))
            names = [name.replace(" ", "_") + ("" if is_ring else "_offset")]
            start = self.constant(names, static(span.start, end), Section.SHARED, "")
            self.spell(span, "start", start)
            each = ast.Constant(part.bytes // part.slots) if is_ring else size(part, "slot_bytes")
            slots = size(part, "slots")
            text = "at + each" if ast.unparse(slots) == "1" else "at + slots * each"
            end = code(text, at=start.node, slots=slots, each=each)
        total = self.constant(["shared_bytes"], static(plan.bytes, end), Section.SHARED, "")
        self.spell(plan, "bytes", total)
        self.spell(plan, "spans", self.lift(plan.spans))

    def _imported(self, value: Any, module: str, name: str) -> ast.expr | None:
        if isinstance(value, ModuleType):
            parent, _, member = value.__name__.rpartition(".")
            return self._program.imported(*((parent, member) if parent else (member, "")), name)
        own_name = getattr(value, "__name__", "")
        if getattr(builtins, own_name, None) is value:
            return load(own_name)
        if isinstance(value, enum.Enum):
            return attribute(self.lift(type(value)).node, value.name)
        for home, member in ((module, name), (getattr(value, "__module__", ""), own_name)):
            found = vars(sys.modules[home]).get(member) if home in sys.modules else None
            if found is not None and not is_ours(home) and is_same(found, value):
                return self._program.imported(home, member)
        return None


def snake(name: str) -> str:
    return "".join(f"_{c.lower()}" if c.isupper() else c for c in name).strip("_")


def unwritable(name: str, value: Any) -> ExportError:
    return ExportError(
        f"`{name}` is a {type(value).__name__}, which cannot be written as source. Have the code "
        "name a function, a frozen dataclass or a plain value, or pass it in `arguments`"
    )
