"""Follow every call from the kernels and from `main`, and write each function for its callers.

A function is written once for each set of fixed objects that it is given, and loses those
parameters. It also loses any other for which every caller has the same constant. A class that holds
run-time values is written flat, with the methods that are called and the fields that can vary.
What one caller teaches may undo what another has assumed, so passes repeat until nothing is learnt.
"""

from __future__ import annotations

import ast
import contextlib
import dataclasses
import enum
import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MethodType, ModuleType, SimpleNamespace
from typing import Any

from common import sizes
from common.device import dsl
from common.device.shared import SharedPlan
from common.listing import definition
from ladder.exporting import sources, tidying
from ladder.exporting.evaluator import Arguments, Frame
from ladder.exporting.facts import (
    ANY,
    NOT_NONE,
    Fact,
    Instance,
    Parts,
    Static,
    Value,
    holds_own,
    is_own,
    is_plain,
    is_same,
    is_same_fact,
    static,
)
from ladder.exporting.members import (
    LAUNCHER,
    decorators_of,
    field_names,
    getter_of,
    is_configuration,
    is_launcher,
    is_nearest,
    is_written,
    member_of,
)
from ladder.exporting.program import (
    Item,
    Kind,
    Program,
    Section,
    attribute,
    call,
    load,
    notes,
)
from ladder.exporting.sources import NotFixed
from ladder.exporting.statics import Statics, unwritable

_PURE_MODULES = ("builtins", "math", "itertools", "dataclasses", "operator", "_operator")
_IMPURE = (map, filter, print, open, input, setattr, locals, globals, next, iter, id, memoryview)
_ENDLESS = (itertools.count, itertools.cycle, itertools.repeat)
_READS = ("items", "keys", "values", "get", "index", "count")
_LONGEST_UNFOLDING = 6
"""A call that is settled becomes its arithmetic, up to this many operations."""


@dataclass(eq=False)
class Variant:
    """A function, written for some of its callers."""

    item: Item
    function: Any
    key: list[Any]
    on_device: bool
    is_open: bool
    """It keeps its signature, but for a static `self`."""
    facts: dict[str, Fact] = field(default_factory=dict)
    result: Fact = ANY
    written_in: int = 0
    is_being_written: bool = False


@dataclass(eq=False)
class Shape:
    """A class of which the file makes objects."""

    item: Item
    fields: dict[str, Fact] = field(default_factory=dict)
    is_loose: bool = False
    """Some object of it goes where we cannot follow, so its members are found by their names."""
    is_public: bool = False
    """The class itself does, so its constructor keeps its parameters."""


class Specialiser:
    def __init__(
        self, stand_ins: Mapping[Any, Any], makers: Mapping[type, Callable[[Any], ast.expr]]
    ) -> None:
        """`makers` write the objects of some types, in place of their constructors."""
        self.program = Program()
        self.statics = Statics(self.program, stand_ins)
        self._makers = makers
        self._barred = {f.__code__ for key in stand_ins for f in definition.functions_of(key)}
        self._variants: dict[Any, list[Variant]] = {}
        self._shapes: dict[type, Shape] = {}
        self._folded: dict[Any, list[tuple[list[Any], Value | None]]] = {}
        self._loose_names, self._read_names = set[str](), set[str]()
        self._pass, self._has_learnt = 0, True

    def run(self, roots: Callable[[], list[Item]]) -> list[Item]:
        """`roots` writes the definitions that the file must have."""
        while self._has_learnt:
            self._pass, self._has_learnt = self._pass + 1, False
            items, made = roots(), set[Item]()
            while True:
                for kind, shape in list(self._shapes.items()):
                    self._write_class(kind, shape)
                objects = (i for i in self.program.reachable(items) if i.kind is Kind.OBJECT)
                if not (waiting := [item for item in objects if item not in made]):
                    break
                for item in waiting:
                    item.node = self._made(item.value, item.names[0])
                made.update(waiting)
        return items

    def function(
        self, function: Any, owner: type | None = None, bound: Value | None = None
    ) -> Item:
        """The function with all of its parameters, for callers that we cannot see."""
        first = [(None, each) for each in ([bound] if bound else [])]
        variant = self._variant(function, [*first, ("*", Value(load("_")))], owner, False, True)[0]
        return variant.item

    def frame(self, variables: dict[str, Value], on_device: bool = False) -> Frame:
        """For code that the exporter makes up."""
        source = definition.Definition(__name__, "def entry(): ...", {})
        return Frame(self, source, variables, on_device=on_device)

    # What is known

    def join(self, left: Fact, right: Fact) -> Fact:
        if isinstance(left, Parts) and isinstance(right, Parts) and left.is_like(right):
            return Parts(tuple(map(self.join, left.facts, right.facts)), left.names)
        if is_same_fact(left, right):
            if isinstance(left, Static) and isinstance(right, Static) and is_plain(left.value):
                # Two sizes that happen to be equal must stay two, so that either can be edited.
                return left if ast.dump(left.node) == ast.dump(right.node) else self.widened(left)
            return left
        for side in (left, right):
            self._release(side)
        return ANY if ANY in (self.widened(left), self.widened(right)) else NOT_NONE

    def widened(self, fact: Fact) -> Fact:
        """The type without the value."""
        if isinstance(fact, Parts):
            return Parts(tuple(map(self.widened, fact.facts)), fact.names)
        if isinstance(fact, Static):
            return ANY if fact.value is None else NOT_NONE
        return fact

    def released(self, value: Value) -> ast.expr:
        """An expression that goes where we cannot follow it."""
        self._release(value.fact)
        return value.node

    def _release(self, fact: Fact) -> None:
        if isinstance(fact, Instance) and not self._shapes[fact.kind].is_loose:
            self._shapes[fact.kind].is_loose = self._has_learnt = True
        for part in fact.facts if isinstance(fact, Parts) else ():
            self._release(part)

    def _learn(self, facts: dict[str, Fact], name: str, fact: Fact) -> bool:
        before = facts.get(name)
        facts[name] = fact if before is None else self.join(before, fact)
        is_new = before is None or not is_same_fact(before, facts[name])
        self._has_learnt |= is_new
        return is_new

    def _loosen(self, name: str) -> None:
        self._has_learnt |= name not in self._loose_names
        self._loose_names.add(name)

    # Names and attributes

    def _of_the_dsl(self, name: str) -> Value:
        if name[0].isupper() or name == "cute":
            return Value(self.program.imported("cutlass", name), NOT_NONE)
        node = attribute(self.program.imported("cutlass"), name)
        return static(_COMPILE_TIME[name], node) if name in _COMPILE_TIME else Value(node)

    def global_value(self, module: str, name: str, value: Any) -> Value:
        found = self.statics.lift(value, module, name)
        if found.is_object or (module == LAUNCHER and name.startswith("_")):
            if is_own(found.value) and name != "_":
                self.statics.label(found.value, name)
            return found
        statement, comment = sources.constant_in(module, name)
        targets = getattr(statement, "targets", [getattr(statement, "target", None)])
        if isinstance(targets[0], ast.Name):
            with contextlib.suppress(NotFixed):
                source = definition.of_constant(module, name)
                assert source
                spelled = Frame(self, source, {}, unfolds=True).value(statement.value)
                found = spelled if spelled.is_static and is_same(spelled.value, value) else found
        home = module.rpartition(".")[2].strip("_")
        names = [name] * (len(name) > 1 and name != "BYTES") + [f"{home}_{name.strip('_')}"]
        section = Section.CONSTANTS if module.startswith("common.") else Section.SIZES
        section = Section.HOST if module == LAUNCHER else section
        return self.statics.constant(names, found, section, comment)

    def attribute(self, owner: Value, name: str, frame: Frame, after: Any = None) -> Value:
        node, fact = attribute(owner.node, name), owner.fact
        if isinstance(fact, Static):
            return self._static_attribute(owner, name, frame, after)
        if isinstance(fact, Parts) and name in (fact.names or ()):
            return Value(node, fact.facts[(fact.names or ()).index(name)])
        if isinstance(fact, Instance):
            shape, member = self._shapes[fact.kind], member_of(fact.kind, name, after)
            if getter := getter_of(member):
                return self._call_function(getter, [(None, owner)], frame, fact.kind, True)
            if name in shape.fields:
                known = shape.fields[name]
                return Value(node, known) if self._keeps(shape, name) else Value(node, known).closed
            if member is not None and not inspect.isroutine(member):
                return self._static_attribute(self.statics.lift(fact.kind), name, frame, None)
            self._release(fact)
        self._loosen(name)
        self._read_names.add(name)
        return Value(node)

    def _static_attribute(self, owner: Value, name: str, frame: Frame, after: Any) -> Value:
        subject, statics = owner.value, self.statics
        is_layout = isinstance(subject, SharedPlan) and name in ("spans", "bytes")
        if is_layout and subject.spans and not statics.spelling(subject, name):
            statics.lay_out(subject, statics.lift(sizes.round_up).node)
        if not after and (known := statics.spelling(subject, name)):
            return known
        if isinstance(subject, ModuleType) and is_own(subject):
            if subject is dsl and name not in vars(dsl):
                return self._of_the_dsl(name)
            origin = definition.origin(subject.__name__, name)
            return self.global_value(*origin, getattr(subject, name))
        if not is_own(subject) and not isinstance(subject, SimpleNamespace):
            value = getattr(subject, name)
            if is_plain(value) and not isinstance(subject, ModuleType):
                return statics.lift(value)
            return static(value, attribute(owner.node, name))
        is_class = inspect.isclass(subject)
        kind = subject if is_class else type(subject)
        member = member_of(kind, name, after)
        if (getter := getter_of(member)) and not is_class:
            found = self._call_function(getter, [(None, owner)], frame, None, True)
            return statics.spell(subject, name, found) if found.is_static and not after else found
        value = member.__get__(subject) if after else getattr(subject, name)
        found = statics.lift(value, name=name)
        if found.is_object:
            statics.label(found.value, name)
        elif not isinstance(value, bool | str | None) and value not in ((), [], {}):
            statement, comment = sources.field_in(kind, name)
            is_default = is_same(getattr(kind, name, None), value)
            if is_default and getattr(statement, "value", None):
                with contextlib.suppress(NotFixed):
                    home = next(base for base in kind.__mro__ if name in vars(base))
                    spelled = Frame(self, definition.of_class(home), {}, unfolds=True)
                    default = spelled.value(statement.value)
                    found = default if default.is_static and default.value == value else found
            names = statics.names_for(subject, name) if not is_class else [name]
            found = statics.constant(names, found, Section.SIZES, comment * is_default)
            if item := self.program.item_of(found.node):
                item.is_chosen |= statics.label(subject) == "geometry"
        return found if after else statics.spell(subject, name, found)

    def store(self, owner: Value, name: str, value: Fact) -> bool:
        """Note a write to an attribute, and say whether the file must make it."""
        if isinstance(owner.fact, Instance):
            self._learn((shape := self._shapes[owner.fact.kind]).fields, name, value)
            return self._keeps(shape, name)
        if not isinstance(owner.fact, Parts):
            self._release(value)
            self._loosen(name)
            for shape in self._shapes.values():
                if shape.is_loose and name in shape.fields:
                    self._learn(shape.fields, name, ANY)
        return True

    def _keeps(self, shape: Shape, name: str) -> bool:
        is_sought = shape.is_loose and name in self._loose_names
        is_tuple = issubclass(shape.item.value, tuple)
        is_varied = not isinstance(shape.fields.get(name), Static)
        return is_sought or is_tuple or is_varied or shape.is_public

    # Calls

    def call_method(
        self, owner: Value, name: str, arguments: Arguments, frame: Frame, after: Any = None
    ) -> Value:
        fact = owner.fact
        if isinstance(fact, Instance):
            member = member_of(fact.kind, name, after)
            if is_written(member):
                return self._call_function(member, [(None, owner), *arguments], frame, fact.kind)
            if name == "_replace":
                return self._replaced(attribute(owner.node, name), [], fact.kind, arguments)
            if after and name == "__init__":
                return self.statics.lift(None)
        if isinstance(fact, Static | Instance):
            return self.call(self.attribute(owner, name, frame, after), arguments, frame)
        self._loosen(name)
        kinds = [
            k for k, s in self._shapes.items() if s.is_loose and is_written(member_of(k, name))
        ]
        for kind in kinds:
            given = [(None, Value(owner.node, Instance(kind))), *arguments]
            self._variant(
                self.statics.stand_in(member_of(kind, name)), given, kind, frame.on_device, True
            )
        callee = attribute(self.released(owner), name)
        return Value(self._plain_call(callee, arguments, is_followed=bool(kinds)))

    def call(self, callee: Value, arguments: Arguments, frame: Frame) -> Value:
        if isinstance(callee.fact, Instance):
            return self.call_method(callee, "__call__", arguments, frame)
        if not callee.is_static:
            is_number = callee.fact is NOT_NONE and callee.node in self._imported(callee)
            return Value(self._plain_call(callee.node, arguments), NOT_NONE if is_number else ANY)
        function, lift = callee.value, self.statics.lift
        if isinstance(function, functools.partial):
            given = [(None, lift(each)) for each in function.args]
            named = {name: lift(each) for name, each in function.keywords.items()}
            kept = [(k, v) for k, v in named.items() if k not in dict(arguments)]
            return self.call(lift(function.func), [*given, *arguments, *kept], frame)
        if function in _COMPILE_TIME.values() or not is_own(function):
            return self._call_library(callee, arguments, frame)
        if isinstance(function, MethodType):
            bound = [(None, lift(function.__self__)), *arguments]
            return self._call_function(function.__func__, bound, frame)
        if inspect.isclass(function):
            return self._construct(function, arguments, frame)
        if inspect.isroutine(function) or isinstance(function, functools._lru_cache_wrapper):
            return self._call_function(function, arguments, frame)
        return self._call_function(type(function).__call__, [(None, callee), *arguments], frame)

    def _imported(self, callee: Value) -> list[ast.expr]:
        item = self.program.item_of(callee.node)
        return [callee.node] if item and item.kind is Kind.IMPORT else []

    def _plain_call(
        self, callee: ast.expr, arguments: Arguments, is_followed: bool = False
    ) -> ast.Call:
        written = ast.Call(callee, [], [])
        for keyword, value in arguments:
            node = value.node if is_followed else self.released(value)
            if keyword in (None, "*"):
                written.args.append(ast.Starred(node, ast.Load()) if keyword else node)
            else:
                written.keywords.append(ast.keyword(None if keyword == "**" else keyword, node))
        return written

    def _call_library(self, callee: Value, arguments: Arguments, frame: Frame) -> Value:
        function, values = callee.value, [value for _, value in arguments]
        first = values[0] if values else Value(callee.node)
        if function is getattr and len(values) == 2 and values[1].is_static:
            return self.attribute(first, values[1].value, frame)
        if function is len and isinstance(first.fact, Parts):
            return self.statics.lift(len(first.fact.facts))
        if function is isinstance and isinstance(first.fact, Instance) and values[1].is_static:
            return self.statics.lift(issubclass(first.fact.kind, values[1].value))
        if function is SimpleNamespace and (namespace := self._namespace(callee, arguments)):
            return namespace
        if function is dataclasses.replace and isinstance(first.fact, Instance):
            return self._replaced(callee.node, [first.node], first.fact.kind, arguments[1:])
        if function is dataclasses.replace and first.is_static:
            names = (each.name for each in dataclasses.fields(first.value) if each.init)
            kept = [(n, self.attribute(first, n, frame)) for n in names if n not in dict(arguments)]
            if not all(value.is_static for value in values):
                return self._construct(type(first.value), [*kept, *arguments[1:]], frame)
        if function is dataclasses.replace and not first.is_static:
            for keyword, value in arguments[1:]:
                self.store(Value(first.node), str(keyword), value.fact)
        if function in (getattr, vars) and isinstance(first.fact, Instance):
            self._shapes[first.fact.kind].is_public = True
        subject = getattr(function, "__self__", None)
        module = getattr(function, "__module__", None) or type(subject).__module__
        is_pure = module in _PURE_MODULES or function in _COMPILE_TIME.values()
        is_pure &= not (isinstance(subject, list | dict | set) and function.__name__ not in _READS)
        if (
            is_pure
            and function not in (*_IMPURE, *_ENDLESS)
            and all(value.is_static for value in values)
        ):
            with contextlib.suppress(NotFixed):
                result = self._tried(function, arguments)
                is_view = isinstance(result, Iterator) or "dict_" in type(result).__name__
                result = tuple(result) if is_view else result
                has_object = any(value.is_object for value in values)
                is_text = isinstance(result, str | bool | None)
                is_data = is_plain(result) and (inspect.ismodule(subject) or is_plain(subject))
                if has_object or is_text or not is_data:
                    if holds_own(result) or is_plain(result):
                        return self.statics.lift(result)
                    raise NotFixed
                closed = self._plain_call(callee.closed.node, [(k, v.closed) for k, v in arguments])
                return Value(self._plain_call(callee.node, arguments), Static(result, closed))
        if function in (zip, enumerate, list, tuple, sorted):  # Only a dictionary's keys matter.
            arguments = [
                (k, self.statics.lift(tuple(v.value)) if _is_dict(v) else v) for k, v in arguments
            ]
        return Value(self._plain_call(callee.node, arguments), NOT_NONE if is_pure else ANY)

    def _namespace(self, callee: Value, arguments: Arguments) -> Value | None:
        members: dict[str, Value] = {}
        for keyword, (node, fact) in arguments:
            if keyword == "**" and isinstance(fact, Parts) and isinstance(node, ast.Dict):
                members |= zip(fact.names or (), map(Value, node.values, fact.facts), strict=True)
            elif keyword in (None, "*", "**"):
                return None
            else:
                members[str(keyword)] = Value(node, self.widened(fact))
        written = call(callee.node, **{name: value.node for name, value in members.items()})
        return Value(written, Parts(tuple(each.fact for each in members.values()), (*members,)))

    def _tried(self, function: Any, arguments: Arguments) -> Any:
        args, keywords = list[Any](), dict[str, Any]()
        for keyword, each in arguments:
            if keyword in (None, "*"):
                args += each.value if keyword else [each.value]
            else:
                keywords |= each.value if keyword == "**" else {keyword: each.value}
        return sources.tried(function, args, keywords, self._barred)

    def _call_function(
        self,
        function: Any,
        arguments: Arguments,
        frame: Frame,
        owner: type | None = None,
        is_property: bool = False,
    ) -> Value:
        function = self.statics.stand_in(function)
        is_static = all(value.is_static for _, value in arguments) and not is_launcher(function)
        folded = self._fold(function, arguments, frame) if is_static else None
        if folded and isinstance(folded.node, ast.expr) and folded.node is not _AS_A_CALL:
            return folded
        if frame.unfolds:
            if folded:
                return self.statics.lift(folded.value)
            raise NotFixed
        if folded:
            arguments = [(keyword, value.closed) for keyword, value in arguments]
        name = function.__name__
        is_sought = bool(owner and self._shapes[owner].is_loose and name in self._loose_names)
        is_sought = is_sought and is_nearest(owner, name, function)
        variant, passed = self._variant(function, arguments, owner, frame.on_device, is_sought)
        item = variant.item
        item.is_property = is_property
        if isinstance(variant.result, Static):
            return static(variant.result.value, variant.result.node)
        callee: ast.expr = item.name
        if owner:
            (_, receiver), *passed = passed
            callee = attribute(receiver.node, name if item.is_pinned else item.token)
            if is_property and item.is_pinned:
                return Value(callee)
        written = self._plain_call(callee, passed, is_followed=True)
        return static(folded.value, written) if folded else Value(written, variant.result)

    def _fold(self, function: Any, arguments: Arguments, frame: Frame) -> Value | None:
        """The result of a call whose arguments are all static, if it is settled now."""
        key = [x for k, v in arguments for x in (k, v.value if v.is_object else _spelled(v))]
        known = self._folded.setdefault(function, [])
        for other, value in known:
            if len(other) == len(key) and all(map(is_same, other, key)):
                return value
        known.append((key, value := self._folded_afresh(function, arguments, frame)))
        return value

    def _folded_afresh(self, function: Any, arguments: Arguments, frame: Frame) -> Value | None:
        try:
            result = self._tried(function, arguments)
        except NotFixed:
            return None
        lifted, inner = self.statics.lift(result), inspect.unwrap(function)
        if isinstance(result, bool | str | None):
            return lifted
        if lifted.is_object and not is_configuration(result):
            return None
        unfolded = None
        with contextlib.suppress(NotFixed):
            variables = self._bound(inner, [(k, v.closed) for k, v in arguments])
            if variables is not None:
                body = Frame(self, definition.of_function(inner), variables, unfolds=True)
                body.block(sources.tree_of(inner).body)
                unfolded = body.results[0] if body.results else None
        if lifted.is_object:
            found = unfolded if unfolded and unfolded.is_static else lifted
            self.statics.label(found.value, inner.__name__)
            return found
        named = self.program.named_in(unfolded.node) if unfolded else ()
        if unfolded and not any(item.kind is Kind.OBJECT for item in named):
            lifted = static(result, unfolded.closed.node)
        if arguments and all(value.is_object for _, value in arguments):
            is_method = "." in inner.__qualname__.replace("<locals>.", "")
            name = inner.__name__
            names = self.statics.names_for(arguments[0][1].value, name) if is_method else [name]
            comment = " ".join((inner.__doc__ or "").split())
            return self.statics.constant(names, lifted, Section.SIZES, comment)
        if isinstance(result, list | dict | set):
            return None
        operations = sum(isinstance(node, ast.BinOp) for node in ast.walk(lifted.node))
        if unfolded and unfolded.is_static and operations <= _LONGEST_UNFOLDING:
            return lifted
        return static(result, _AS_A_CALL)

    def _bound(self, function: Any, arguments: Arguments) -> dict[str, Value] | None:
        """Each parameter's value, unless stars hide which is which."""
        signature = inspect.signature(function)
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        is_starred = {"*", "**"} & {keyword for keyword, _ in arguments}
        if is_starred or kinds & {inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL}:
            return None
        positional = [value for keyword, value in arguments if not keyword]
        try:
            given = signature.bind(*positional, **{k: v for k, v in arguments if k}).arguments
        except TypeError:
            return None
        return {**self._defaults(function), **given}

    def _defaults(self, function: Any) -> dict[str, Value]:
        """As they were when it was defined, which their names may no longer say."""
        args, defaults = sources.tree_of(function).args, {}
        nodes = [*args.defaults, *filter(None, args.kw_defaults)]
        parameters = inspect.signature(function).parameters.values()
        for node, each in zip(
            nodes, (p for p in parameters if p.default is not p.empty), strict=True
        ):
            defaults[each.name] = value = self.statics.lift(each.default, name=each.name)
            with contextlib.suppress(NotFixed):
                spelled = Frame(self, definition.of_function(function), {}, unfolds=True).value(
                    node
                )
                if spelled.is_static and is_same(spelled.value, value.value):
                    defaults[each.name] = spelled
        return defaults

    def _variant(
        self, outer: Any, arguments: Arguments, owner: type | None, on_device: bool, is_open: bool
    ) -> tuple[Variant, list[tuple[str | None, Value]]]:
        """The function as this call needs it, and the arguments that it still takes."""
        function = inspect.unwrap(outer)
        parameters = inspect.signature(function).parameters
        given = self._bound(function, arguments)
        first = arguments[0][1] if arguments and arguments[0][0] is None else None
        is_method = "." in function.__qualname__.replace("<locals>.", "") or bool(owner)
        subject = first if first and first.is_object and is_method and not owner else None
        is_constructor = bool(owner) and is_nearest(owner, "__init__", function)
        is_open |= given is None or bool(decorators_of(function)) or is_launcher(function)
        if given is None:
            given = dict.fromkeys(parameters, Value(load("_")))
            for _, value in arguments[bool(owner or subject) :]:
                self._release(value.fact)
            if first and (owner or subject):
                given[next(iter(parameters))] = first
        if is_open:
            fixed = {next(iter(parameters)): subject} if subject else {}
        else:  # A string may pick one of a static object's parts.
            fixed = {
                name: value
                for name, value in given.items()
                if (value.is_object and (on_device or not inspect.isfunction(value.value)))
                or (subject and value.is_static and isinstance(value.value, str))
            }
        objects = {} if is_constructor else fixed
        key = [owner, is_open, *(x for k, v in objects.items() for x in (k, v.value))]
        variants = self._variants.setdefault(function, [])
        alike = (v for v in variants if len(v.key) == len(key) and all(map(is_same, v.key, key)))
        if not (variant := next(alike, None)):
            item = self._item_for(outer, owner, subject, objects, on_device)
            item.is_pinned = is_open or is_constructor
            variants.append(variant := Variant(item, function, key, on_device, is_open))
            for other in variants[:-1] if is_constructor else ():
                other.item.node = None if other.key[0] is owner else other.item.node
        if on_device and variant.item.section is Section.HOST:
            variant.item.section = Section.KERNEL
        is_new = variant.on_device and not on_device
        variant.on_device, self._has_learnt = (
            variant.on_device and on_device,
            self._has_learnt | is_new,
        )
        names = [
            keyword or [*parameters, ""][min(index, len(parameters))]
            for index, (keyword, _) in enumerate(arguments)
        ]
        for name, value in given.items():
            is_passed = name in names or not owner
            fact = (
                self.widened(value.fact)
                if is_open and is_passed and name not in fixed
                else value.fact
            )
            is_new |= self._learn(variant.facts, name, fact)
        if (is_new or variant.written_in != self._pass) and not variant.is_being_written:
            self._write(variant)
        if is_open:
            return variant, list(arguments[bool(subject) :])
        kept = [name for name in parameters if not isinstance(variant.facts[name], Static)]
        passed: list[tuple[str | None, Value]] = []
        for name, (keyword, value) in zip(names, arguments, strict=True):
            if name in kept:
                passed.append((keyword if kept.index(name) == len(passed) else name, value))
        return variant, passed

    def _item_for(
        self,
        outer: Any,
        owner: type | None,
        subject: Value | None,
        objects: Mapping[str, Value],
        on_device: bool,
    ) -> Item:
        function, label = inspect.unwrap(outer), self.statics.label
        name, home = function.__name__, function.__module__.rpartition(".")[2].strip("_")
        is_wrapper = function.__module__.startswith("common.device.")
        if owner:
            names = [name if is_nearest(owner, name, outer) else f"base_{name.strip('_')}"]
        elif subject:
            names = self.statics.names_for(subject.value, name)
        else:
            name = label(outer) or "anonymous" if name == "<lambda>" else name.strip("_")
            names = [name] * (not is_wrapper or "_" in name) + [f"{home}_{name}"]
        # What tells this variant from the others.
        marks = [v.value.__name__ for v in objects.values() if inspect.isfunction(v.value)]
        if subject and dataclasses.is_dataclass(subject.value):
            marks += [name for name, value in vars(subject.value).items() if value is True]
        section = Section.WRAPPERS if is_wrapper else Section.KERNEL if on_device else Section.HOST
        item = Item(Kind.FUNCTION, names, section, value=function, is_jit=sources.is_jit(outer))
        item.mark = next((mark.strip("_") for mark in marks if mark.isidentifier()), "")
        item.owner = self._shapes[owner].item if owner else None
        return self.program.add(item)

    def _write(self, variant: Variant) -> None:
        function, item = variant.function, variant.item
        variant.written_in, variant.is_being_written, variant.result = self._pass, True, ANY
        tree, source = sources.tree_of(function), definition.of_function(function)
        facts, variables, prologue = dict(variant.facts), {}, list[ast.stmt]()
        for name, fact in facts.items():
            variables[name] = Value(load(name), fact).closed
            if isinstance(fact, Static):  # It is dropped again unless the body assigns to it.
                prologue.append(ast.Assign([ast.Name(name, ast.Store())], fact.node, lineno=0))
        on_device = variant.on_device or item.section is Section.WRAPPERS
        frame = Frame(self, source, variables, on_device=on_device, is_jit=item.is_jit)
        body = [*prologue, *frame.block(tree.body)]
        dropped = {name for name, fact in facts.items() if isinstance(fact, Static)}
        args = self._signature(function, dropped)
        decorators = [frame.value(each).node for each in decorators_of(function)]
        item.node = ast.FunctionDef(item.token, args, body, decorators, None, lineno=0)
        item.comment = sources.still_true(function.__doc__, dropped)
        notes(item.node).beside = notes(tree).beside
        tidying.drop_dead_code(item.node, self.program)
        variant.is_being_written = False

        results, body = frame.results, item.node.body
        if not results or not isinstance((body or [None])[-1], ast.Return):
            results = [*results, self.statics.lift(None)]
        result = functools.reduce(self.join, (each.fact for each in results))
        only_answers = len(body) <= 1 and all(isinstance(each, ast.Return) for each in body)
        if variant.is_open:
            self._release(result)
            is_number = function.__name__ == "ptx"
            variant.result = NOT_NONE if is_number else ANY
        elif only_answers and isinstance(result, Static) and not item.is_pinned:
            variant.result = result
        else:
            variant.result = self.widened(result)

    def _signature(self, function: Any, dropped: set[str]) -> ast.arguments:
        old, defaults = sources.tree_of(function).args, self._defaults(function)

        def kept(args: list[ast.arg]) -> list[ast.arg]:
            return [plain(each) for each in args if each.arg not in dropped]

        def plain(arg: Any) -> Any:
            """The DSL reads a host function's annotations, to tell which arguments are static."""
            is_read = arg and arg.annotation and is_launcher(function)
            is_read = is_read and any("jit" in ast.unparse(d) for d in decorators_of(function))
            frame = Frame(self, definition.of_function(function), {})
            return arg and ast.arg(arg.arg, frame.value(arg.annotation).node if is_read else None)

        positional, named = kept([*old.posonlyargs, *old.args]), kept(old.kwonlyargs)
        return ast.arguments(
            [],
            positional,
            plain(old.vararg),
            named,
            [defaults[each.arg].node if each.arg in defaults else None for each in named],
            plain(old.kwarg),
            [defaults[each.arg].node for each in positional if each.arg in defaults],
        )

    # Classes

    def _shape(self, kind: type) -> Shape:
        if kind not in self._shapes:
            is_general = kind.__module__.startswith("common.device.")
            section = Section.WRAPPERS if is_general else Section.HOST
            item = Item(Kind.CLASS, [kind.__name__.strip("_")], section, value=kind)
            item.comment = sources.still_true(kind.__doc__, ())
            if item.comment.startswith(f"{kind.__name__}("):  # Python has made it up.
                item.comment = ""
            is_public = is_launcher(kind) or kind is dsl.Fixed
            self._shapes[kind] = Shape(self.program.add(item), {}, is_public, is_public)
            self._has_learnt = True
        return self._shapes[kind]

    def _construct(self, kind: type, arguments: Arguments, frame: Frame) -> Value:
        is_frozen = dataclasses.is_dataclass(kind) and not is_launcher(kind)
        if is_frozen and all(value.is_static for _, value in arguments):
            with contextlib.suppress(NotFixed):
                return self._static_object(kind, arguments)
        if frame.unfolds:
            raise NotFixed
        shape = self._shape(kind)
        if frame.on_device and shape.item.section is Section.HOST:
            shape.item.section = Section.KERNEL
        made = Value(shape.item.name, Instance(kind))
        if is_written(init := member_of(kind, "__init__")):
            given = [(None, made), *arguments]
            passed = self._variant(init, given, kind, frame.on_device, shape.is_public)[1]
            return made._replace(node=self._plain_call(made.node, passed[1:], is_followed=True))
        if not (names := field_names(kind)) and arguments and not issubclass(kind, BaseException):
            raise unwritable(kind.__name__, kind)
        if not names or is_launcher(kind) or {"*", "**"} & {keyword for keyword, _ in arguments}:
            self._made(kind, kind.__name__)
            return Value(self._plain_call(made.node, arguments), NOT_NONE)
        values = {k or names[index]: v for index, (k, v) in enumerate(arguments)}
        for name in names:
            values.setdefault(name, Value(made.node))
            if values[name].node is made.node:
                values[name] = self._field_default(kind, name)
            self._learn(shape.fields, name, values[name].fact)
        kept = [name for name in names if self._keeps(shape, name)]
        given_by_name = {keyword for keyword, _ in arguments}
        passed = []
        for name in (name for name in values if name in kept):
            is_next = kept.index(name) == len(passed) and not any(k for k, _ in passed)
            passed.append((None if is_next and name not in given_by_name else name, values[name]))
        return made._replace(node=self._plain_call(made.node, passed, is_followed=True))

    def _static_object(self, kind: Any, arguments: Arguments) -> Value:
        """It remembers how each of its numbers was written."""
        made = self._tried(kind, arguments)
        names = field_names(kind)
        given = {keyword or names[index]: value for index, (keyword, value) in enumerate(arguments)}
        for name in names:
            value = given.get(name) or self._field_default(kind, name)
            if not value.is_object and is_same(value.value, getattr(made, name)):
                self.statics.spell(made, name, value)
        return self.statics.lift(made)

    def _field_default(self, kind: Any, name: str) -> Value:
        if issubclass(kind, tuple):
            value = kind._field_defaults.get(name)
        else:
            own = kind.__dataclass_fields__[name]
            has_maker = own.default_factory is not dataclasses.MISSING
            value = own.default_factory() if has_maker else own.default
        if written := getattr(sources.field_in(kind, name)[0], "value", None):
            home = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
            with contextlib.suppress(NotFixed):
                found = Frame(self, definition.of_class(home), {}, unfolds=True).value(written)
                if found.is_static and is_same(found.value, value):
                    return found
        return self.statics.lift(value)

    def _replaced(
        self, callee: ast.expr, first: list[ast.expr], kind: type, changes: Arguments
    ) -> Value:
        shape = self._shapes[kind]
        for name, value in changes:
            for each in field_names(kind) if name == "**" else [str(name)]:
                self._learn(shape.fields, each, ANY if name == "**" else value.fact)
        kept = [(k, v) for k, v in changes if k == "**" or self._keeps(shape, str(k))]
        given = [*((None, Value(node)) for node in first), *kept]
        return Value(self._plain_call(callee, given, is_followed=True), Instance(kind))

    def _write_class(self, kind: Any, shape: Shape) -> None:
        item, imported = shape.item, self.program.imported
        node = ast.ClassDef(item.token, [], [], [], [])
        vars(node).setdefault("type_params", [])
        if issubclass(kind, tuple):
            node.bases.append(imported("typing", "NamedTuple"))
        elif issubclass(kind, dsl.Fixed) and kind is not dsl.Fixed:
            if item.section is not Section.HOST:
                node.bases.append(self._shape(dsl.Fixed).item.name)
        elif issubclass(kind, BaseException):
            node.bases.append(
                self.statics.lift(next(b for b in kind.__mro__ if not is_own(b))).node
            )
        if dataclasses.is_dataclass(kind):
            frozen = ast.Constant(inspect.getattr_static(kind, "__dataclass_params__").frozen)
            node.decorator_list.append(call(imported("dataclasses", "dataclass"), frozen=frozen))
        for name in (name for name in field_names(kind) if self._keeps(shape, name)):
            node.body.append(self._field(kind, name, shape.is_public))
        item.node = node

        is_on_device = item.section is not Section.HOST
        bases = [b for b in kind.__mro__ if is_own(b) and (b is not dsl.Fixed or b is kind)]
        for name in dict.fromkeys(name for base in bases for name in vars(base)):
            member = self.statics.stand_in(member_of(kind, name))
            is_sought = shape.is_loose and name in self._loose_names
            is_special = name.startswith("__") and name not in ("__init__", "__post_init__")
            function = getter_of(member) or member
            is_only_called = name not in self._read_names and function is member
            if is_written(function) and (is_special or (is_sought and not is_only_called)):
                receiver = [(None, Value(load("self"), Instance(kind)))]
                known = (v for v in self._variants.get(function, ()) if v.key[:2] == [kind, True])
                variant = next(known, None)
                if not variant or variant.written_in != self._pass:
                    given = [*receiver, ("*", Value(load("_")))]
                    variant = self._variant(function, given, kind, is_on_device, True)[0]
                variant.item.is_property = function is not member
            elif (
                is_sought and is_plain(member) and not is_special and name not in field_names(kind)
            ):
                target = ast.Name(name, ast.Store())
                node.body.append(ast.Assign([target], self.statics.lift(member).node, lineno=0))
        for name, fact in list(shape.fields.items()) if shape.is_loose else ():
            if name in self._loose_names or issubclass(kind, tuple):
                self._release(fact)

    def _field(self, kind: Any, name: str, has_default: bool) -> ast.stmt:
        statement, comment = sources.field_in(kind, name)
        annotation: ast.expr = load("object")
        home = next(base for base in kind.__mro__ if name in inspect.get_annotations(base))
        with contextlib.suppress(NotFixed, AttributeError):
            frame = Frame(self, definition.of_class(home), {}, unfolds=True)
            written = frame.value(getattr(statement.annotation, "value", statement.annotation))
            if isinstance(statement.annotation, ast.Attribute):
                written = frame.value(statement.annotation)
            is_own_type = any(i.kind is Kind.OBJECT for i in self.program.named_in(written.node))
            if written.is_static and written.value in self._shapes:
                annotation = ast.Constant(self._shapes[written.value].item.token)
            elif not is_own_type:
                annotation = written.node
        has_default &= bool(getattr(statement, "value", None))
        default = self._field_default(kind, name).node if has_default else None
        written_field = ast.AnnAssign(ast.Name(name, ast.Store()), annotation, default, 1)
        notes(written_field).beside = comment and f"# {comment}"
        return written_field

    def _made(self, value: Any, name: str) -> ast.expr:
        """The code that makes an object which has not dissolved."""
        lift, frame = self.statics.lift, self.frame({})
        if maker := self._makers.get(type(value)):
            return maker(value)
        if type(value) in (tuple, list, set, dict):
            return self.statics.literal(value)
        if isinstance(value, enum.IntEnum):
            return ast.Constant(int(value))
        if isinstance(value, functools.partial):
            given = [(None, lift(each)) for each in (value.func, *value.args)]
            keywords = [(keyword, lift(each)) for keyword, each in value.keywords.items()]
            return self._plain_call(lift(functools.partial).node, [*given, *keywords])
        if not is_own(value) or isinstance(value, ModuleType):
            raise unwritable(name, value)
        if isinstance(value, MethodType):
            return self.function(value.__func__, bound=lift(value.__self__)).name
        if inspect.isclass(value):
            shape = self._shape(value)
            self._has_learnt |= not shape.is_public
            shape.is_public = shape.is_loose = True
            for each in field_names(value):
                self._learn(shape.fields, each, ANY)
            if is_written(init := member_of(value, "__init__")):
                self.function(init, value, Value(load("self"), Instance(value)))
            return shape.item.name
        if inspect.isroutine(value) or isinstance(value, functools._lru_cache_wrapper):
            return self.function(value).name
        if is_written(method := member_of(type(value), "__call__")):
            return self.function(method, bound=lift(value)).name
        if not (names := field_names(type(value))):
            raise unwritable(name, value)
        # One field that is not static makes it an object of the file.
        fields = [(each, self.attribute(lift(value), each, frame)) for each in names]
        fields[0] = names[0], Value(fields[0][1].node, self.widened(fields[0][1].fact))
        return self.released(self._construct(type(value), fields, frame))


_AS_A_CALL = load("")
"""The spelling of a result that is known, and yet reads best as the call that gives it."""
_COMPILE_TIME = {"range_constexpr": lambda *bounds: range(*bounds), "const_expr": lambda x: x}


def _spelled(value: Value) -> str:
    return ast.dump(value.closed.node)


def _is_dict(value: Value) -> bool:
    return value.is_object and isinstance(value.value, dict)
