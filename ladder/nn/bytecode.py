"""Follow a function's bytecode without running it, to see which modules' tensors it may read.

A value is the set of real objects that an expression may be. Tuples and iterators that the code
builds are flattened into that set, and all branches are taken, so it errs towards too many reads.
"""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeAlias

import torch
from torch.nn import Module

from ladder.nn.stand_in import DESCRIPTIONS

Value: TypeAlias = dict[Any, Any]
"""Objects by their identities, since a list cannot be in a set."""

_PLAIN = (list, tuple, set, frozenset, dict)
_CONTAINERS = (*_PLAIN, torch.nn.ModuleList, torch.nn.ModuleDict, torch.nn.Sequential)
_FUNCTIONS = (FunctionType, MethodType, CodeType, functools.partial)
_INERT = (torch.Tensor, str, bytes, int, float, type(None))
_ATTRIBUTES = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT")
_CALLS = ("CALL", "CALL_KW", "CALL_FUNCTION_EX")
_NO_RESULT = ("POP_", "JUMP", "STORE_", "DELETE_", "END_FOR", "RAISE_", "RERAISE", "KW_NAMES")
_ADDS = ("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "MAP_ADD")
_ENDS = (
    "RETURN_VALUE",
    "RETURN_CONST",
    "RAISE_VARARGS",
    "RERAISE",
    "JUMP_FORWARD",
    "JUMP_BACKWARD",
)
_JUMPS = {*dis.hasjrel, *dis.hasjabs}
_DEEPEST = 12


def parameters_read(
    function: Any, arguments: Iterable[Any], is_opaque: Callable[[Any], bool]
) -> list[tuple[Module, str]]:
    """The modules and parameters whose values a call may use, but in an opaque module's forward."""
    calls, is_plain = _Calls(is_opaque), isinstance(function, (Module, *_FUNCTIONS))
    for each in [function] if is_plain else _attribute(function, "__call__"):
        calls.enter(each, _value(arguments))
    return calls.found


class _Calls:
    """One call and all those that it makes."""

    def __init__(self, is_opaque: Callable[[Any], bool]) -> None:
        self.found: list[tuple[Module, str]] = []
        self._is_opaque, self._depth = is_opaque, 0
        self._results: dict[tuple[Any, ...], Value] = {}

    def enter(self, function: Any, given: Value, owner: Any = None) -> Value:
        """What a call may return. Any of its parameters may be any of the `given` objects."""
        if isinstance(function, Module):
            methods = () if self._is_opaque(function) else _attribute(function, "forward")
            return _union(self.enter(method, given) for method in methods)
        if isinstance(function, functools.partial):
            bound = _arguments(_value([*function.args, *function.keywords.values()]))
            return self.enter(function.func, given | bound)
        if isinstance(function, MethodType):
            return self.enter(function.__func__, given, function.__self__)
        if not isinstance(function, FunctionType) or self._depth > _DEEPEST:
            return {}
        if function.__name__ == "forward" and self._is_opaque(owner):
            return {}
        if (key := (function, id(owner), frozenset(given))) not in self._results:
            self._results[key] = {}  # It may call itself.
            self._depth += 1
            inner = inspect.unwrap(function)
            if isinstance(inner, MethodType):
                self._results[key] = self.enter(inner, given)
            elif isinstance(inner, FunctionType):
                self._results[key] = _Frame(self, inner, owner).run(given)
            self._depth -= 1
        return self._results[key]

    def get(self, owners: Value, name: str, following: list[dis.Instruction]) -> Value:
        found: Value = {}
        for owner in owners.values():
            is_tensor = isinstance(owner, Module) and (
                name == "weight" or name in owner._parameters
            )
            if is_tensor and not _only_describes(following):
                self.found.append((owner, name))
            for each in _attribute(owner, name):
                is_property = isinstance(each, property)
                found |= self.enter(each.fget, {}, owner) if is_property else _value([each])
        return _objects(found)


class _Built(Value):
    """A list that the code starts empty. It gains whatever its methods are given."""


class _Frame:
    """One function, with the comprehensions and the functions that are written inside it."""

    def __init__(self, calls: _Calls, function: FunctionType, owner: Any) -> None:
        self._calls, self._function, self._owner = calls, function, owner
        self._names: defaultdict[str, Value] = defaultdict(dict)
        self._results: defaultdict[CodeType, Value] = defaultdict(dict)
        self._lists: defaultdict[int, _Built] = defaultdict(_Built)
        for name, held in closure(function).items():
            self._names[name] = _objects(_value([held]))

    def run(self, given: Value) -> Value:
        """Go over the code until no name gains an object, as one may in a loop."""
        code, size = self._function.__code__, -1
        parameters = _parameters(code)
        if self._owner is not None and parameters:
            self._names[parameters[0]] = _value([self._owner])
            parameters = parameters[bool(code.co_argcount) :]
        for name in parameters:
            self._names[name] |= given
        tables: list[Any] = [self._names, self._results, self._lists]
        while size < (size := sum(len(each) for table in tables for each in table.values())):
            waiting = [code]
            while waiting:
                self._scan(inner := waiting.pop())
                waiting += [each for each in inner.co_consts if isinstance(each, CodeType)]
        return _flattened(self._results[code])

    def _scan(self, code: CodeType) -> None:
        steps, stack = _steps(code), list[Value]()
        arriving: dict[int, list[Value]] = {}
        for index, (step, effect) in enumerate(steps):
            if step.offset in arriving:
                stack = _merged(stack, arriving[step.offset])
            if step.opcode in _JUMPS:
                taken = [*stack]
                if (lost := dis.stack_effect(step.opcode, step.arg, jump=True)) < 0:
                    _pop(taken, -lost)
                arriving[step.argval] = _merged(taken, arriving.get(step.argval, []))
            if step.opname in ("RETURN_VALUE", "YIELD_VALUE") and stack:
                self._results[code] |= _objects(stack[-1])
            self._step(step, effect, stack, [each for each, _ in steps[index + 1 : index + 3]])
            if step.opname.startswith(_ENDS):
                stack = []

    def _step(
        self, step: dis.Instruction, effect: int, stack: list[Value], following: list[Any]
    ) -> None:
        kind, argument, size = step.opname, step.argval, len(stack) + effect
        if "FAST" in kind or "DEREF" in kind:  # Python 3.13 joins two of these into one.
            names = argument if isinstance(argument, tuple) else (argument,)
            verbs = [word for word in kind.split("_") if word in ("LOAD", "STORE")]
            for verb, name in zip(verbs, names, strict=False):
                if verb == "LOAD":
                    stack.append(dict(self._names[name]))
                else:
                    self._names[name] |= _objects(*_pop(stack, 1))
        elif kind in _CONSTANTS:
            stack.append(_value([argument]))
        elif kind == "LOAD_GLOBAL":
            scope = vars(builtins)
            found = self._function.__globals__.get(argument, scope.get(argument))
            stack += [_objects(_value([found]))] + [{}] * (effect - 1)
        elif kind in _ATTRIBUTES:
            owners = _pop(stack, 3 if kind == "LOAD_SUPER_ATTR" else 1)[-1]
            stack.append(self._calls.get(owners, argument, following))
            stack += [{}] * (size - len(stack))
        elif kind == "BINARY_SUBSCR" or (kind == "BINARY_OP" and step.argrepr == "[]"):
            whole, index = _pop(stack, 2)
            stack.append(_union(_item(each, index) for each in whole.values()))
        elif kind in _CALLS:
            stack.append(self._call(_pop(stack, 1 - effect), following))
        elif kind in ("FOR_ITER", "UNPACK_SEQUENCE", "UNPACK_EX"):
            (whole,) = _pop(stack, 1)
            if kind == "UNPACK_SEQUENCE" and effect == 1 and id(enumerate) in whole:
                stack += [{key: v for key, v in whole.items() if v is not enumerate}, {}]
            else:
                stack += [_with_members(whole)] * (1 + effect)
        elif kind == "BUILD_LIST" and not argument:
            stack.append(_value([self._lists[step.offset]]))
        elif kind in ("COPY", "SWAP"):
            top = _pop(stack, argument)
            if kind == "SWAP":
                top[0], top[-1] = top[-1], top[0]
            stack += top + top[:effect]
        elif kind in _ADDS:
            added, top = _union(_pop(stack, -effect)), _pop(stack, argument)
            stack += [top[0] | _with_members(added), *top[1:]]
        elif kind.startswith(_NO_RESULT) or step.opcode in _JUMPS:
            _pop(stack, -effect)
        elif effect > 0:
            stack += [{}] * effect
        elif effect < 0:  # Such as a tuple, a slice or a sum of lists, in which places are lost.
            stack.append(_with_members(_union(_pop(stack, 1 - effect))))

    def _call(self, slots: list[Value], following: list[dis.Instruction]) -> Value:
        """The function is in one of the first two slots, but for a comprehension's iterator."""
        split = 1 if any(isinstance(each, CodeType) for each in slots[0].values()) else 2
        called, passed = _union(slots[:split]), _union(slots[split:])
        given, result = _arguments(passed), Value()
        for function in called.values():
            if function is super:
                result |= _value([self._owner])
            elif function is enumerate:  # It marks its pairs, whose first half is no module.
                result |= _with_members(given) | _value([enumerate])
            elif isinstance(function, _Built):
                function.update(given)
                result |= function
            elif function is getattr and len(slots) > 3:
                names = [each for each in slots[3].values() if isinstance(each, str)]
                if names:
                    result |= self._calls.get(slots[2], names[0], following)
                else:
                    result |= _value(m for each in slots[2].values() for m in _members(each))
            elif isinstance(function, Module):
                result |= self._calls.enter(function, given) if given else {}
            elif _is_torchs(function):
                result |= _submodules(function, passed)
            elif isinstance(function, _FUNCTIONS):
                result |= self._apply(function, given)
            elif isinstance(function, _PLAIN):  # One of its methods, such as `values`.
                result |= _with_members(_value([function]) | given)
            else:  # Such as `zip`, `reversed` or `map`.
                result |= _with_members(given)
        for function in passed.values():  # As to `map` or `checkpoint`, which will call it.
            if isinstance(function, _FUNCTIONS):
                result |= self._apply(function, _with_members(given))
        return _objects(result)

    def _apply(self, function: Any, given: Value) -> Value:
        if isinstance(function, CodeType):
            for name in _parameters(function):
                self._names[name] |= given
            return self._results[function]
        # A plain function that is given no module can reach one only through its closure.
        if (
            given
            or not isinstance(function, FunctionType)
            or _arguments(_value(closure(function).values()))
        ):
            return self._calls.enter(function, given)
        return {}


def closure(function: FunctionType) -> dict[str, Any]:
    """The variables that a function has captured, and that are bound."""
    found = {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    return found


@functools.lru_cache(4096)
def _steps(code: CodeType) -> list[tuple[dis.Instruction, int]]:
    """Each instruction, and how it changes the depth of the stack if it does not jump."""
    steps, owed = [], 0
    for step in dis.get_instructions(code):
        effect = dis.stack_effect(step.opcode, step.arg, jump=False)
        if step.opname == "PRECALL":  # Python 3.11 counts a call's arguments here.
            owed = effect
        elif step.opname == "EXTENDED_ARG":
            steps += [(step, 0)] * step.is_jump_target
        else:
            steps.append((step, effect + owed))
            owed = 0
    return steps


def _only_describes(following: list[dis.Instruction]) -> bool:
    """As in `weight.dtype`, or `isinstance(weight, torch.Tensor)`."""
    if following[0].opname in _ATTRIBUTES:
        return following[0].argval in DESCRIPTIONS
    return any(step.argval == "Tensor" for step in following)


def _parameters(code: CodeType) -> tuple[str, ...]:
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    return code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]


def _pop(stack: list[Value], count: int) -> list[Value]:
    """A handler of exceptions starts with a stack that we do not know."""
    return [stack.pop() if stack else {} for _ in range(count)][::-1]


def _merged(first: list[Value], second: list[Value]) -> list[Value]:
    depth = max(len(first), len(second))
    pairs = zip(_pop([*first], depth), _pop([*second], depth), strict=True)
    return [_objects(a | b) for a, b in pairs]


def _value(objects: Iterable[Any]) -> Value:
    return {
        (id(each.__func__), id(each.__self__)) if isinstance(each, MethodType) else id(each): each
        for each in objects
    }


def _union(values: Iterable[Value]) -> Value:
    return {key: each for value in values for key, each in value.items()}


def _objects(value: Value) -> Value:
    """Less any constant, which counts as an index or a name only where it is written."""
    return {key: each for key, each in value.items() if not isinstance(each, _INERT)}


def _arguments(value: Value) -> Value:
    return {key: each for key, each in _flattened(value).items() if _has_module(each)}


def _flattened(value: Value) -> Value:
    """Each call builds new lists, so there would be no end to the objects if these got out."""
    return _union(each if type(each) is _Built else {key: each} for key, each in value.items())


def _has_module(held: Any, depth: int = 3) -> bool:
    if isinstance(held, _PLAIN) and depth:
        return any(_has_module(each, depth - 1) for each in _members(held))
    return isinstance(held, Module)


def _members(held: Any) -> Iterable[Any]:
    if isinstance(held, Module):
        return held._modules.values()
    return held.values() if isinstance(held, dict) else held if isinstance(held, _PLAIN) else ()


def _with_members(value: Value) -> Value:
    containers = [each for each in value.values() if isinstance(each, _CONTAINERS)]
    return _objects(value | _value(m for each in containers for m in _members(each)))


def _item(whole: Any, index: Value) -> Value:
    key, members = next(iter(index.values()), None), [*_members(whole)]
    if isinstance(whole, _CONTAINERS) and type(whole) is not _Built and isinstance(key, str | int):
        named: Any = whole._modules if isinstance(whole, Module) else whole
        if isinstance(named, dict) and key in named:
            return _objects(_value([named[key]]))
        if isinstance(key, int) and -len(members) <= key < len(members):
            return _objects(_value([members[key]]))
    return _with_members(_value([whole]))


def _attribute(owner: Any, name: str) -> Iterator[Any]:
    """What it may be, with no code run. For `super`'s sake, that is every base's method."""
    if isinstance(owner, _PLAIN):
        yield owner
        return
    if isinstance(owner, Module) and name in owner._modules:
        yield owner._modules[name]
    if not isinstance(owner, type) and name in (own := variables(owner)):
        yield own[name]
    for base in owner.__mro__ if isinstance(owner, type) else type(owner).__mro__:
        found = vars(base).get(name)
        if isinstance(found, staticmethod | classmethod):
            yield (
                MethodType(found.__func__, base)
                if isinstance(found, classmethod)
                else found.__func__
            )
        elif isinstance(found, FunctionType):
            yield found if isinstance(owner, type | ModuleType) else MethodType(found, owner)
        elif isinstance(found, property) and isinstance(owner, Module):
            yield found


def variables(owner: Any) -> dict[str, Any]:
    """An object's own attributes, with none of its code run."""
    try:
        return object.__getattribute__(owner, "__dict__")  # type: ignore[no-any-return]
    except AttributeError:
        return {}


def _is_torchs(function: Any) -> bool:
    """Whether it is a method that every module has, such as `children` or `parameters`."""
    return isinstance(function, MethodType) and function.__func__ is vars(Module).get(
        getattr(function, "__name__", "")
    )


def _submodules(method: MethodType, passed: Value) -> Value:
    name, owner = method.__name__.removeprefix("named_"), method.__self__
    if not isinstance(owner, Module) or name not in ("children", "modules", "get_submodule"):
        return {}
    if name == "children":
        return _value(owner.children())
    modules = dict(owner.named_modules(remove_duplicate=False))
    named = [modules[each] for each in passed.values() if isinstance(each, str) and each in modules]
    return _value(named or modules.values())
