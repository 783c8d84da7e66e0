"""The layers that a model uses in some way that swapping them would break."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch.nn import Module

from ladder.nn import bytecode, original_experts, originals

_DEEPEST = 5
"""How many lists and other objects may lie between a module and a layer that it holds."""


def is_layer(module: Any) -> bool:
    """Whether it is of a kind that can be swapped."""
    return originals.is_linear(module) or original_experts.is_experts(module)


def reasons_to_leave(model: Module) -> dict[Module, str]:
    """Why each layer must stay whose weights are read by others, or that is held out of reach."""
    reasons: dict[Module, str] = {}
    known: dict[Hashable, list[tuple[str, str]]] = {}
    for owner in reversed([*model.modules()]):  # The nearest owner is named.
        kind = type(owner).__name__
        uses = {f"its owner, a {kind},": _read_by_forward(owner, known)}
        uses[f"a hook of a {kind}"] = [
            use for hook in originals.hooks(owner) for use in _read_by(hook, owner)
        ]
        for user, found in uses.items():
            for layer, name in found:
                reasons.setdefault(layer, f"{user} uses its {name} directly")
    for layer, place in _held_aside(model):
        if is_layer(layer):
            reasons.setdefault(layer, f"it is also held in {place}, where it cannot be replaced")
    return reasons


def _read_by(function: Any, *arguments: Any) -> list[tuple[Module, str]]:
    found = bytecode.parameters_read(function, arguments, is_layer)
    return [(layer, name) for layer, name in found if is_layer(layer) and name != "bias"]


def _read_by_forward(
    owner: Module, known: dict[Hashable, list[tuple[str, str]]]
) -> list[tuple[Module, str]]:
    """A model repeats its blocks, so `known` keeps what was found in each kind, by name."""
    if (structure := _structure(owner)) in known:
        return [(owner.get_submodule(place), name) for place, name in known[structure]]
    found, places = _read_by(owner), {each: place for place, each in owner.named_modules()}
    if all(layer in places for layer, _ in found):
        known[structure] = [(places[layer], name) for layer, name in found]
    return found


def _structure(owner: Module) -> tuple[Any, ...]:
    """Its modules' names and classes, and the functions that they hold as attributes."""
    return tuple(
        (name, type(each), *(id(held) for held in vars(each).values() if callable(held)))
        for name, each in owner.named_modules(remove_duplicate=False)
    )


def _held_aside(model: Module) -> Iterable[tuple[Module, str]]:
    """The modules that another holds outside torch's registry, as in a list or a bound method."""
    waiting = deque(
        (held, owner, name, 0)
        for owner in model.modules()
        for name, held in vars(owner).items()
        if name != "_modules"
    )
    modules, seen = {*model.modules()}, set[int]()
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
