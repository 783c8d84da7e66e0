"""What an export is made from."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import torch

from common.nvfp4.cases import exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import Problem
from common.runtime.targets import Target
from common.sizes import Shape, round_up
from ladder.roles import Roles
from ladder.running import fusion


class Exportable(Protocol):
    """A step has it all."""

    @property
    def name(self) -> str: ...

    @property
    def title(self) -> str: ...

    @property
    def targets(self) -> tuple[Target, ...]: ...

    @property
    def roles(self) -> Roles: ...

    @property
    def edited(self) -> bool: ...

    @property
    def dtype(self) -> torch.dtype: ...

    @property
    def kernels(self) -> Mapping[str, Kernel]: ...

    @property
    def reference(self) -> fusion.Reference | None: ...

    @property
    def arguments(self) -> fusion.Arguments: ...

    def problem(self, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, sms: int, /) -> Problem: ...

    def launches(self, problem: Problem) -> list[Launch]: ...


@runtime_checkable
class OwnLaunch(Protocol):
    """The roles that `ladder.as_step` makes: the reader's function, and the kernels it calls."""

    launch: Callable[..., object]
    multiples: Shape

    @property
    def called(self) -> Sequence[Any]: ...


def allowed(step: Exportable, shape: Sequence[int]) -> tuple[int, ...]:
    """A reader's launch may count on rows that TMA can address, whatever it has declared."""
    if not isinstance(step.roles, OwnLaunch):
        return tuple(shape)
    return tuple(map(round_up, shape, map(math.lcm, step.roles.multiples, (1, 8, 32))))


def launches_of(step: Exportable, shape: Sequence[int], sms: int) -> tuple[Problem, list[Launch]]:
    """The step's plan for a product on the CPU. Nothing runs."""
    m, n, k = shape
    case, c = exact_case(m, n, k), torch.zeros((m, step.roles.columns(n)), dtype=step.dtype)
    problem = step.problem(case.a, case.b, c, sms)
    return problem, step.launches(problem)
