"""The layers that a model uses in some way that swapping them would break."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch.nn import Module

from ladder.nn import bytecode, original_experts, originals, stand_in

_DEEPEST = 5
"""How many lists and other objects may lie between a module and a layer that it holds."""


def is_layer(module: Module) -> bool:
    """Whether it is of a kind that can be swapped."""
    return originals.is_linear(module) or original_experts.is_experts(module)


def reasons_to_leave(model: Module) -> dict[Module, str]:
    """Why each layer must stay whose weights are read by others, or that is held out of reach."""
    modules = {*model.modules()}
    reasons: dict[Module, str] = {}
    reads = bytecode.Reads(is_layer, stand_in.DESCRIPTIONS)

    def note(user: str) -> None:
        for layer, name in reads.found:
            if layer in modules and is_layer(layer) and name != "bias":
                reasons.setdefault(layer, f"{user} uses its {name} directly")
        reads.found.clear()

    harmless = set[Hashable]()  # A model repeats its blocks, and one of each kind is enough.
    for owner in reversed([*model.modules()]):  # The nearest owner is named.
        kind = type(owner).__name__
        if (structure := _structure(owner)) not in harmless:
            reads.follow(owner)
            note(f"its owner, a {kind},")
            if reasons.keys().isdisjoint(owner.modules()):
                harmless.add(structure)
        for hook in originals.hooks(owner):
            reads.follow(hook, owner)
        note(f"a hook of a {kind}")
    for layer, place in _held_aside(model, modules):
        if is_layer(layer):
            reasons.setdefault(layer, f"it is also held in {place}, where it cannot be replaced")
    return reasons


def _structure(owner: Module) -> Hashable:
    """Its modules' names and classes, and the functions that they hold as attributes."""
    return tuple(
        (name, type(each), *(id(held) for held in vars(each).values() if callable(held)))
        for name, each in owner.named_modules(remove_duplicate=False)
    )


def _held_aside(model: Module, modules: set[Module]) -> Iterable[tuple[Module, str]]:
    """The modules that another holds outside torch's registry, as in a list or a bound method."""
    waiting = deque(
        (held, owner, name, 0)
        for owner in model.modules()
        for name, held in vars(owner).items()
        if name != "_modules"
    )
    seen = set[int]()
    while waiting:
        held, owner, name, depth = waiting.popleft()
        if issubclass(type(held), Module) and held in modules:
            if held is not owner:
                yield held, f"{type(owner).__name__}.{name}"
        elif depth < _DEEPEST and id(held) not in seen:
            seen.add(id(held))
            waiting += ((each, owner, name, depth + 1) for each in _contents(held))


def _contents(held: Any) -> Iterable[Any]:
    kind = type(held)  # `isinstance` would run a proxy's code.
    if issubclass(kind, torch.Tensor | type | ModuleType | str | int | float):
        return ()
    if issubclass(kind, dict):
        return dict.values(held)
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return held  # type: ignore[no-any-return]
    if issubclass(kind, functools.partial):
        return held.func, *held.args, *held.keywords.values()
    if kind is MethodType:
        return (held.__self__,)
    if kind is FunctionType:
        return *bytecode.closure(held).values(), *(held.__defaults__ or ())
    return bytecode.variables(held).values()
