"""Evaluate one function's body as far as it is fixed, and write out the rest."""

from __future__ import annotations

import ast
import builtins
import contextlib
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from common.listing import definition
from ladder.exporting.facts import (
    ANY,
    NOT_NONE,
    Fact,
    Instance,
    Parts,
    Static,
    Value,
    holds_own,
    is_plain,
    is_same_fact,
    static,
)
from ladder.exporting.program import (
    ExportError,
    Notes,
    Program,
    Section,
    changed,
    load,
    notes,
    stored_names,
    width,
    with_notes_of,
)
from ladder.exporting.sources import NotFixed
from ladder.exporting.statics import Statics

Arguments = Sequence[tuple[str | None, Value]]
"""A call's, in order: each with its keyword, None, "*" or "**"."""

_IDENTITIES = {ast.Add: 0, ast.Sub: 0, ast.Mult: 1, ast.LShift: 0, ast.RShift: 0, ast.BitOr: 0}
_COMMUTE = (ast.Add, ast.Mult, ast.BitOr)


class World(Protocol):
    """What a body asks about everything outside it."""

    program: Program
    statics: Statics

    def global_value(self, module: str, name: str, value: Any) -> Value: ...
    def attribute(self, owner: Value, name: str, frame: Frame, after: Any = None) -> Value: ...
    def store(self, owner: Value, name: str, value: Fact) -> bool: ...
    def call(self, callee: Value, arguments: Arguments, frame: Frame) -> Value: ...
    def call_method(
        self, owner: Value, name: str, arguments: Arguments, frame: Frame, after: Any = None
    ) -> Value: ...
    def join(self, left: Fact, right: Fact) -> Fact: ...
    def widened(self, fact: Fact) -> Fact: ...
    def released(self, value: Value) -> ast.expr: ...


class Frame:
    """One pass over one body.

    With `unfolds`, every argument is static and no statement is written. The result is then one
    expression, which says how a size follows from the others, or else `NotFixed` is raised.
    """

    def __init__(
        self,
        world: World,
        source: definition.Definition,
        variables: dict[str, Value],
        *,
        on_device: bool = False,
        is_jit: bool = False,
        unfolds: bool = False,
    ) -> None:
        self._world, self._source, self._variables = world, source, variables
        self.on_device, self._is_jit, self.unfolds = on_device, is_jit, unfolds
        self.results: list[Value] = []

    def block(self, statements: Iterable[ast.stmt]) -> list[ast.stmt]:
        written: list[ast.stmt] = []
        for statement in statements:
            written += with_notes_of(statement, self._statement(statement))
            if written and isinstance(written[-1], ast.Return | ast.Raise):
                break
        return written

    def value(self, node: Any) -> Value:
        special = getattr(self, f"_on_{type(node).__name__.lower()}", self._combined)
        value: Value = special(node)
        if "notes" in vars(node) and isinstance(value.node, ast.BinOp):
            return value._replace(node=changed(value.node, notes=notes(node)))
        return value

    # Statements

    def _statement(self, node: Any) -> list[ast.stmt]:
        if isinstance(node, ast.Pass) or (isinstance(node, ast.AnnAssign) and not node.value):
            return []
        if isinstance(node, ast.Assert | ast.Raise) and (self.on_device or self.unfolds):
            return []  # A check of compile-time values, which this kernel has passed.
        if isinstance(node, ast.Assign | ast.AnnAssign):
            return self._assign(getattr(node, "targets", None) or [node.target], node.value)  # type: ignore[union-attr]
        if isinstance(node, ast.If):
            return self._if(node)
        if isinstance(node, ast.Return):
            self.results.append(result := self.value(node.value or ast.Constant(None)))
            return [ast.Return(result.node if node.value else None)]
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return []
        if self.unfolds:
            raise NotFixed
        if isinstance(node, ast.Expr):
            return self._effect(node.value)
        if isinstance(node, ast.AugAssign):
            return self._update(node)
        if isinstance(node, ast.For | ast.While):
            return self._loop(node)
        if isinstance(node, ast.FunctionDef):
            self._variables[node.name] = Value(load(node.name), NOT_NONE)
            return [self._inner(node)]
        if isinstance(node, ast.Import | ast.ImportFrom):
            return self._import(node)
        if isinstance(node, ast.With) and len(node.items) == 1:
            manager = node.items[0].context_expr
            if isinstance(manager, ast.Call) and self._is(manager.func, contextlib.nullcontext):
                return self.block(node.body)
        if isinstance(node, ast.Global | ast.Nonlocal | ast.ClassDef | ast.Match):
            raise ExportError(
                f"{self._source.names[0]} has `{ast.unparse(node).splitlines()[0]}`, and an export "
                "cannot follow such a statement"
            )
        self._forget(stored_names(node))
        written = self._plainly(node)
        self._forget(stored_names(node))
        return [written]

    def _plainly(self, node: Any) -> Any:
        """Any other construct, with its parts evaluated."""
        if isinstance(node, list):
            is_block = node and isinstance(node[0], ast.stmt)
            return self._body(node) if is_block else [self._plainly(each) for each in node]
        if isinstance(node, ast.expr):
            is_target = isinstance(getattr(node, "ctx", None), ast.Store)
            return self._bind(node, ANY) if is_target else self._world.released(self.value(node))
        if not isinstance(node, ast.AST):
            return node
        parts = {name: self._plainly(part) for name, part in ast.iter_fields(node)}
        written = changed(node, **parts)
        vars(written).pop("notes", None)
        return written

    def _body(self, statements: list[ast.stmt]) -> list[ast.stmt]:
        return self.block(statements) or [ast.Pass()]

    def _effect(self, node: Any) -> list[ast.stmt]:
        is_store = isinstance(node, ast.Call) and ast.unparse(node.func) == "setattr"
        if is_store and (name := self.value(node.args[1])).is_static:
            target = ast.Attribute(node.args[0], name.value, ast.Store())
            return self._assign([target], node.args[2])
        value = self.value(node)
        return [] if value.is_static else [ast.Expr(value.node)]

    def _assign(self, targets: list[Any], source: Any) -> list[ast.stmt]:
        value = self.value(source)
        if not self.unfolds:
            if value.is_static and not value.is_object and type(value.value) in (list, dict, set):
                value = Value(value.node, NOT_NONE)  # It may be changed in place.
            return [ast.Assign([self._bind(t, value.fact) for t in targets], value.node, lineno=0)]
        for target in targets:
            if isinstance(target, ast.Name):
                self._variables[target.id] = value
            elif value.is_static and isinstance(target, ast.Tuple):
                self._bind(target, value.fact, named=False)
            else:
                raise NotFixed
        return []

    def _bind(self, target: Any, fact: Fact, named: bool = True) -> Any:
        """Note what an assignment does, and give its target as the file has it."""
        if isinstance(target, ast.Name):
            node: ast.expr = load(target.id)
            if isinstance(fact, Static):
                is_short = isinstance(fact.node, ast.Name | ast.Constant) and width(fact.node) < 40
                if is_short or not named or not is_plain(fact.value):
                    node = fact.node
            self._variables[target.id] = Value(node, fact)
            return ast.Name(target.id, ast.Store())
        if isinstance(target, ast.Tuple | ast.List):
            facts = self._unpacked(fact)
            if facts is None or [len(facts)] != [len(target.elts)] or _has_star(target.elts):
                self._world.released(Value(target, fact))
                facts = [ANY] * len(target.elts)
            parts = [self._bind(*each, named) for each in zip(target.elts, facts, strict=True)]
            return ast.Tuple(parts, ast.Store())
        if isinstance(target, ast.Starred):
            return ast.Starred(self._bind(target.value, ANY), ast.Store())
        if isinstance(target, ast.Attribute):
            owner = self.value(target.value)
            if self._world.store(owner, target.attr, fact):
                return ast.Attribute(owner.node, target.attr, ast.Store())
            return ast.Name("_", ast.Store())
        self._world.released(Value(target, fact))
        return ast.Subscript(self._plainly(target.value), self._plainly(target.slice), ast.Store())

    def _unpacked(self, fact: Fact) -> list[Fact] | None:
        if isinstance(fact, Parts) and fact.names is None:
            return list(fact.facts)
        if not isinstance(fact, Static) or not isinstance(fact.value, Iterable):
            return None
        values, nodes = list(fact.value), getattr(fact.node, "elts", [])
        if len(nodes) == len(values) and not _has_star(nodes):
            return [*map(Static, values, nodes)]
        return [self._world.statics.lift(each).fact for each in values]

    def _update(self, node: ast.AugAssign) -> list[ast.stmt]:
        if not isinstance(node.target, ast.Name):
            operand = self._plainly(node.value)
            return [ast.AugAssign(self._bind(node.target, NOT_NONE), node.op, operand)]
        name = node.target.id
        before, operand = self.value(load(name)), self.value(node.value)
        if before.is_static and operand.is_static:
            return self._assign([node.target], ast.BinOp(load(name), node.op, node.value))
        if operand.is_static and operand.value == "":
            return []
        self._variables[name] = Value(load(name), NOT_NONE)
        return [ast.AugAssign(ast.Name(name, ast.Store()), node.op, self._world.released(operand))]

    def _if(self, node: ast.If) -> list[ast.stmt]:
        test = self._test(node.test)
        if test.is_static:
            return self.block(node.body if test.value else node.orelse)
        if self.unfolds:
            raise NotFixed
        before = dict(self._variables)
        body, after_body, self._variables = self.block(node.body), self._variables, before
        orelse = self.block(node.orelse)
        for name, left in after_body.items():
            right = self._variables.setdefault(name, left)
            if name in stored_names(node):
                joined = self._world.join(left.fact, right.fact)
                self._variables[name] = Value(load(name), self._world.widened(joined))
        return [ast.If(test.node, body or [ast.Pass()], orelse)] if body or orelse else []

    def _loop(self, node: ast.For | ast.While) -> list[ast.stmt]:
        items = self.value(node.iter) if isinstance(node, ast.For) else None
        if isinstance(node, ast.For) and items and self._unrolls(node, items):
            written: list[ast.stmt] = []
            for fact in self._unpacked(items.fact) or ():
                assert isinstance(fact, Static)
                written.append(ast.Assign([self._bind(node.target, fact)], fact.node, lineno=0))
                written += self.block(node.body)
            return written
        self._forget(names := stored_names(node))
        before = dict(self._variables)
        if isinstance(node, ast.For) and items:
            target = self._bind(node.target, self._element(items))
            loop: Any = ast.For(target, items.node, self.block(node.body), [], lineno=0)
        else:
            loop = ast.While(self._test(node.test).node, self._body(node.body), [])  # type: ignore[union-attr]
        for name in names & before.keys():
            joined = self._world.join(before[name].fact, self._variables[name].fact)
            self._variables[name] = Value(load(name), joined)
        self._forget(names)
        loop.orelse = self.block(node.orelse)
        return [loop] if loop.body else []

    def _unrolls(self, loop: Any, items: Value) -> bool:
        """A compile-time loop is written out if it is empty, or if each turn has its own object."""
        nodes = list(ast.walk(loop))
        if not items.is_static or any(isinstance(n, ast.Break | ast.Continue) for n in nodes):
            return False
        if self._is_jit and isinstance(loop, ast.For) and "constexpr" not in ast.unparse(loop.iter):
            return False
        if items.is_object or not items.value:
            return True
        if any(getattr(each, "id", "") == "setattr" for each in nodes):
            return True
        own = stored_names(loop)
        return any(
            isinstance(each, ast.Subscript)
            and getattr(each.slice, "id", None) in own
            and self._world.program.is_inert(each.value)
            and not own & {getattr(n, "id", None) for n in ast.walk(each.value)}
            and self.value(each.value).is_object
            for each in nodes
        )

    def _element(self, items: Value) -> Fact:
        if items.is_static and isinstance(items.value, range):
            return NOT_NONE
        facts = self._unpacked(items.fact) if isinstance(items.fact, Parts) else None
        if not facts:
            self._world.released(items)
            return ANY
        for fact in facts[1:]:
            facts[0] = self._world.join(facts[0], fact)
        return self._world.widened(facts[0])

    def _forget(self, names: Iterable[str]) -> None:
        """These variables are about to change, and keep only their types."""
        for name in names:
            if name in self._variables:
                fact = self._world.widened(self._variables[name].fact)
                self._variables[name] = Value(load(name), fact)

    def _import(self, node: ast.Import | ast.ImportFrom) -> list[ast.stmt]:
        """One of ours dissolves as a global name does. The launcher's own is for the emulator."""
        if self._source.module.startswith(__package__):
            return [changed(node, notes=Notes())]
        exec(ast.unparse(node), found := dict[str, Any]())
        del found["__builtins__"]
        for name, value in found.items():
            self._variables[name] = self._world.global_value("", name, value)
        return []

    def _inner(self, node: Any) -> Any:
        """A nested function or a lambda."""
        defaults = self._plainly(node.args.defaults)
        outer, self._variables = self._variables, dict(self._variables)
        results, self.results = self.results, []
        args = ast.parse(f"def f({ast.unparse(node.args)}): pass").body[0].args  # type: ignore[attr-defined]
        args.defaults = defaults
        for arg in (each for each in ast.walk(args) if isinstance(each, ast.arg)):
            arg.annotation, self._variables[arg.arg] = None, Value(load(arg.arg))
        written = changed(node, args=args, body=self._plainly(node.body), returns=None)
        vars(written).pop("notes", None)
        for result in self.results:
            self._world.released(result)
        self._variables, self.results = outer, results
        return written

    # Expressions

    def _is(self, node: ast.expr, value: Any) -> bool:
        return self._world.program.is_inert(node) and (
            (found := self.value(node)).is_static and found.value is value
        )

    def _on_constant(self, node: ast.Constant) -> Value:
        return static(node.value, changed(node))

    def _on_name(self, node: ast.Name) -> Value:
        if node.id in self._variables:
            return self._variables[node.id]
        if node.id in self._source.scope and node.id != "__name__":
            origin = definition.origin(self._source.module, node.id)
            return self._world.global_value(*origin, self._source.scope[node.id])
        if hasattr(builtins, node.id) and node.id != "__name__":
            return static(getattr(builtins, node.id), load(node.id))
        return Value(load(node.id))

    def _on_attribute(self, node: ast.Attribute) -> Value:
        owner, after = self._receiver(node.value)
        return self._world.attribute(owner, node.attr, self, after)

    def _receiver(self, node: ast.expr) -> tuple[Value, Any]:
        """An object, and for `super()` the method past whose class the search starts."""
        if ast.unparse(node) == "super()":
            first = next(iter(inspect.signature(self._source.value).parameters))
            return self._variables[first], self._source.value
        return self.value(node), None

    def _on_call(self, node: ast.Call) -> Value:
        owner, after = None, None
        if isinstance(node.func, ast.Attribute):
            owner, after = self._receiver(node.func.value)
        callee = owner or self.value(node.func)
        arguments: list[tuple[str | None, Value]] = []
        for each in node.args:
            if not isinstance(each, ast.Starred):
                arguments.append((None, self.value(each)))
            elif (parts := self._spread(value := self.value(each.value))) is not None:
                arguments += [(None, part) for part in parts]
            else:
                arguments.append(("*", value))
        arguments += [(each.arg or "**", self.value(each.value)) for each in node.keywords]
        if isinstance(node.func, ast.Attribute):
            return self._world.call_method(callee, node.func.attr, arguments, self, after)
        return self._world.call(callee, arguments, self)

    def _spread(self, value: Value) -> list[Value] | None:
        """The parts of a short tuple that is passed with a star, if any of them is known."""
        facts = self._unpacked(value.fact)
        if facts is None or not self._world.program.is_inert(value.node):
            return None
        if not any(isinstance(fact, Static | Instance) for fact in facts):
            return None
        return [
            Value(ast.Subscript(value.node, ast.Constant(index), ast.Load()), fact).closed
            for index, fact in enumerate(facts)
        ]

    def _on_tuple(self, node: ast.Tuple) -> Value:
        if _has_star(node.elts):
            return self._combined(node)
        parts = [self.value(each) for each in node.elts]
        written = ast.Tuple([part.node for part in parts], ast.Load())
        if all(part.is_static for part in parts):
            closed = ast.Tuple([part.closed.node for part in parts], ast.Load())
            return Value(written, Static(tuple(part.value for part in parts), closed))
        return Value(written, Parts(tuple(part.fact for part in parts)))

    def _on_binop(self, node: ast.BinOp) -> Value:
        left, right = self.value(node.left), self.value(node.right)
        identity = True if isinstance(node.op, ast.BitAnd) else _IDENTITIES.get(type(node.op))
        for kept, other in ((left, right), (right, left))[: 1 + isinstance(node.op, _COMMUTE)]:
            is_literal = identity is not None and isinstance(other.node, ast.Constant)
            if is_literal and other.value is identity and "notes" not in vars(node):
                return kept if kept.is_static else Value(kept.node, NOT_NONE)
        return self._applied(lambda a, b: ast.BinOp(a, node.op, b), [left, right])

    def _on_compare(self, node: ast.Compare) -> Value:
        operands = [self.value(each) for each in (node.left, *node.comparators)]
        left, right = operands[:2]
        is_identity = len(node.ops) == 1 and isinstance(node.ops[0], ast.Is | ast.IsNot)
        if is_identity and right.is_static and right.value is None and left.fact is not ANY:
            is_none = left.is_static and left.value is None
            return self._world.statics.lift(is_none == isinstance(node.ops[0], ast.Is))
        return self._applied(lambda a, *rest: ast.Compare(a, node.ops, [*rest]), operands)

    def _test(self, node: ast.expr) -> Value:
        """An expression of which only the truth matters."""
        return self._on_boolop(node, True) if isinstance(node, ast.BoolOp) else self.value(node)

    def _on_boolop(self, node: ast.BoolOp, is_test: bool = False) -> Value:
        decides, kept = isinstance(node.op, ast.Or), list[Value]()
        for each in node.values:
            value = self.value(each)
            if value.is_static and bool(value.value) == decides:
                is_settled = is_test and all(self._world.program.is_inert(k.node) for k in kept)
                kept = [value] if is_settled else [*kept, value]
                break
            if not value.is_static or (each is node.values[-1] and not (is_test and kept)):
                kept.append(value)
        if len(kept) == 1:
            return kept[0]
        return Value(ast.BoolOp(node.op, [self._world.released(each) for each in kept]))

    def _on_ifexp(self, node: ast.IfExp) -> Value:
        if (test := self._test(node.test)).is_static:
            return self.value(node.body if test.value else node.orelse)
        body, orelse = self.value(node.body), self.value(node.orelse)
        if body.is_static and is_same_fact(body.fact, orelse.fact):
            return body
        fact = self._world.widened(self._world.join(body.fact, orelse.fact))
        return Value(ast.IfExp(test.node, body.node, orelse.node), fact)

    def _on_namedexpr(self, node: ast.NamedExpr) -> Value:
        value = self.value(node.value)
        if self.unfolds or value.is_object:
            self._variables[node.target.id] = value
            return value
        fact = self._world.widened(value.fact)
        return Value(ast.NamedExpr(self._bind(node.target, fact), value.node), fact)

    def _on_lambda(self, node: ast.Lambda) -> Value:
        return Value(self._inner(node), NOT_NONE)

    def _on_subscript(self, node: ast.Subscript) -> Value:
        owner, index = self.value(node.value), self.value(node.slice)
        if isinstance(owner.node, ast.Tuple) and owner.is_static and index.is_static:
            parts = self._unpacked(owner.fact)
            if parts and isinstance(index.value, int):
                return Value(owner.node, parts[index.value]).closed
        value = self._applied(lambda a, b: ast.Subscript(a, b, ast.Load()), [owner, index])
        return value if value.is_static else Value(value.node)

    def _on_joinedstr(self, node: ast.JoinedStr) -> Value:
        """Text is folded, but for a size that a reader may edit."""
        parts: list[Any] = []
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                value = self.value(part.value)
                spec = self.value(part.format_spec or ast.Constant(""))
                named = self._world.program.named_in(value.closed.node)
                has_size = any(item.section in (Section.SIZES, Section.HOST) for item in named)
                if value.is_static and spec.is_static and part.conversion < 0 and not has_size:
                    part = ast.Constant(format(value.value, spec.value))
                elif isinstance(value.node, ast.JoinedStr) and not part.format_spec:
                    parts += value.node.values
                    continue
                else:
                    part = changed(part, value=self._world.released(value))
                    if part.format_spec and not spec.is_static:
                        part.format_spec = spec.node
            if parts and isinstance(part, ast.Constant) and isinstance(parts[-1], ast.Constant):
                part = ast.Constant(f"{parts.pop().value!s}{part.value!s}")
            parts.append(part)
        if all(isinstance(part, ast.Constant) for part in parts):
            return self._world.statics.lift("".join(part.value for part in parts))
        return Value(ast.JoinedStr(parts), NOT_NONE)

    def _on_dict(self, node: ast.Dict) -> Value:
        keys = [self.value(key) if key else None for key in node.keys]
        values = [self.value(each) for each in node.values]

        def build(*parts: ast.expr) -> ast.expr:
            given = iter(parts[len(values) :])
            return ast.Dict([next(given) if key else None for key in keys], [*parts[: len(values)]])

        return self._applied(build, [*values, *filter(None, keys)], is_mutable=True)

    def _comprehension(self, node: Any) -> Value:
        outer, self._variables = self._variables, dict(self._variables)
        first, *others = node.generators
        items = self.value(first.iter)
        fields = ("key", "value") if isinstance(node, ast.DictComp) else ("elt",)
        if not others and not first.ifs and items.is_object:
            rows = []
            for fact in self._unpacked(items.fact) or ():
                self._bind(first.target, fact, named=False)
                rows.append([self.value(getattr(node, field)) for field in fields])
            self._variables = outer
            return self._display(rows, is_dict=len(fields) == 2)
        generators = []
        for each in node.generators:
            items = items if each is first else self.value(each.iter)
            target = self._bind(each.target, self._element(items))
            generators.append(ast.comprehension(target, items.node, self._plainly(each.ifs), 0))
        parts = {field: self._plainly(getattr(node, field)) for field in fields}
        self._variables = outer
        return Value(changed(node, generators=generators, **parts), NOT_NONE)

    _on_listcomp = _on_generatorexp = _on_dictcomp = _on_setcomp = _comprehension

    def _display(self, rows: list[list[Value]], is_dict: bool) -> Value:
        """A comprehension that has been unrolled. A dictionary remembers the types in it."""
        values = [row[-1] for row in rows]
        if not is_dict:
            return self._applied(lambda *n: ast.List([*n], ast.Load()), values, is_mutable=True)
        written = ast.Dict([row[0].node for row in rows], [value.node for value in values])
        if not all(row[0].is_static for row in rows):
            return Value(ast.Dict(written.keys, [*map(self._world.released, values)]), NOT_NONE)
        facts = tuple(self._world.widened(value.fact) for value in values)
        return Value(written, Parts(facts, tuple(row[0].value for row in rows)))

    def _combined(self, node: Any) -> Value:
        """Any other expression, such as `-x`, a list or a slice."""
        slots = [
            each.value if isinstance(each, ast.Starred) else each
            for each in ast.iter_child_nodes(node)
            if isinstance(each, ast.expr)
        ]

        def build(*parts: ast.expr) -> ast.expr:
            given = iter(parts)

            def fill(part: Any) -> Any:
                if isinstance(part, ast.Starred):
                    return ast.Starred(next(given), ast.Load())
                if isinstance(part, list):
                    return [fill(each) for each in part]
                return next(given) if isinstance(part, ast.expr) else part

            return type(node)(**{name: fill(part) for name, part in ast.iter_fields(node)})  # type: ignore[no-any-return]

        operands = [self.value(each) for each in slots]
        if isinstance(node, ast.Slice | ast.Yield | ast.YieldFrom | ast.Await):
            return Value(build(*map(self._world.released, operands)))
        return self._applied(build, operands, is_mutable=isinstance(node, ast.List | ast.Set))

    def _applied(
        self, build: Callable[..., ast.expr], operands: list[Value], is_mutable: bool = False
    ) -> Value:
        """An operation, which is carried out now if all of its operands are static."""
        if all(each.is_static for each in operands) and (self.unfolds or not is_mutable):
            names = {f"x{index}": each.value for index, each in enumerate(operands)}
            with contextlib.suppress(Exception):  # If this line ever runs, it will raise the same.
                result = eval(ast.unparse(build(*map(load, names))), names)
                is_number = isinstance(result, int | float) and not isinstance(result, bool)
                if any(holds_own(each.value) for each in operands):
                    return self._world.statics.lift(result)
                closed = build(*(each.closed.node for each in operands))
                is_named = any(self._world.program.named_in(closed))
                if (
                    isinstance(result, str)
                    or (result == 0 and not is_named)
                    or (is_plain(result) and not (is_named or is_number))
                ):
                    return self._world.statics.lift(result)
                return Value(build(*(each.node for each in operands)), Static(result, closed))
        return Value(build(*map(self._world.released, operands)), NOT_NONE)


def _has_star(nodes: Iterable[ast.AST]) -> bool:
    return any(isinstance(each, ast.Starred) for each in nodes)
