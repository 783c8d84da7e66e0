"""What a step asks of its roles."""

from __future__ import annotations

from typing import Any, Self

from common.device import dsl
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import Problem
from common.runtime.targets import Target
from common.sizes import Shape

DEFAULT_SHAPE: Shape = (300, 520, 528)
"""Ragged on every side, and long enough that three tiles wrap every ring."""


class Roles(dsl.Fixed):
    """The base of a frozen dataclass of replaceable parts. A ladder's first step has the fields."""

    output: str = "f16"
    """The type of C, by its name in PTX."""

    geometry: Any
    """Every size. It is a `Tiling`, and its `shared` is the plan of shared memory."""

    @property
    def default_shape(self) -> Shape:
        """What `verify` checks if it is given no shape. It must reach all of the kernel's code."""
        return DEFAULT_SHAPE

    def on(self, target: Target) -> Self:
        """These roles, adapted to one of the step's targets."""
        return self

    def kernels(self) -> dict[str, Kernel]:
        """Every kernel that `plan` may launch. One is named `gemm`."""
        raise NotImplementedError

    def plan(self, problem: Problem) -> list[Launch]:
        raise NotImplementedError


def declared(roles: Any) -> Roles:
    """Release 0.1 took any dataclass as roles, with or without the members that have defaults."""
    return roles if isinstance(roles, Roles) else _Undeclared(roles)


class _Undeclared(Roles):
    def __init__(self, roles: Any) -> None:
        self._roles, self.output = roles, getattr(roles, "output", Roles.output)

    @property
    def default_shape(self) -> Shape:
        return getattr(self._roles.geometry, "default_shape", DEFAULT_SHAPE)

    def on(self, target: Target) -> Any:
        return self._roles.on(target) if hasattr(self._roles, "on") else self._roles
