"""What a step asks of its roles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from common.device import dsl
from common.limits.structure import Structure
from common.nvfp4 import scale_layout
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import OUTPUT_COLUMNS, Problem
from common.runtime.targets import Target
from common.sizes import Shape, round_up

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
        shape: Shape = self.geometry.default_shape
        return shape

    @property
    def default_shape_note(self) -> str:
        """What to add to a failure at the default shape."""
        return ""

    @property
    def a_layout(self) -> scale_layout.Layout:
        """The layout in which the kernels read A's block scales."""
        return scale_layout.CUBLAS

    @property
    def kernels(self) -> Mapping[str, Kernel]:
        """Every kernel that `plan` may launch, made once. One is named `gemm`."""
        raise NotImplementedError

    def gemm_kernel(
        self: Any, parameters: Mapping[str, Parameter], threads: int, exact_threads: bool = True
    ) -> Kernel:
        """The kernel that runs the `skeleton` role, with the `shared` plan of memory."""
        sizes = threads, self.shared.bytes, self.geometry.cluster, exact_threads
        return Kernel(
            "gemm", self.skeleton, self, parameters, *sizes, shared_parts=self.shared.parts
        )

    def columns(self, n: int) -> int:
        """The length of C's rows as the kernels write them."""
        return round_up(n, OUTPUT_COLUMNS)

    def on(self, target: Target) -> Self:
        """These roles, adapted to one of the step's targets."""
        return self

    def settled(self, problem: Problem) -> Self:
        """These roles, making for any product the choices that they make for this one."""
        return self

    def plan(self, problem: Problem) -> list[Launch]:
        raise NotImplementedError

    def structure(self, problem: Problem) -> Structure:
        """What the estimate needs to know of that plan."""
        raise NotImplementedError
