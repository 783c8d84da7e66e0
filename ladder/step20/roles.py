"""The parts of a Hopper kernel that a later step may replace, and the launches that they make."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import torch

from common.device import dsl, thread, wgmma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import SharedPlan
from common.limits.structure import Structure, k_in_flight
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import TENSOR_SCALES, Problem
from common.runtime.tensor_map import TensorMap
from common.schedule import Schedule, Tile
from ladder import roles
from ladder.step20.geometry import CONSUMER_WARPS, STORE_COLUMNS, STORE_ROWS, Geometry


@dataclass(frozen=True)
class Upright(dsl.Fixed):
    """The orientation in which the kernel's A and B are the caller's."""

    def orient(self, problem: Problem) -> Problem:
        return problem

    def output_map(self, c: torch.Tensor) -> TensorMap:
        return TensorMap(c, box=(STORE_ROWS, STORE_COLUMNS), swizzle=wgmma.ROW_BYTES)


@dataclass(frozen=True)
class Persistent(dsl.Fixed):
    """The grid of one CTA on each SM, which walks all of K for each of its tiles."""

    def stretches(self, problem: Problem, geometry: Geometry) -> tuple[int, int]:
        """Into how many stretches a tile's K is cut, and how long each is."""
        return 1, problem.k

    def launch(
        self,
        kernel: Kernel,
        problem: Problem,
        geometry: Geometry,
        args: Mapping[str, Any],
        dependent: bool,
    ) -> Launch:
        ctas = problem.persistent_ctas(geometry)
        return Launch(kernel, ctas, {**args, "k": problem.k}, dependent)


Shape = TypeVar("Shape", bound=Geometry)
Slabs: TypeAlias = list[wgmma.Accumulator]
Cursors: TypeAlias = dict[str, Cursor]
"""A consumer's place in each ring, by the ring's name."""


class Operands(Protocol):
    """The form in which A and B reach the GEMM."""

    @property
    def shortfall(self) -> float:
        """The factor by which the products that the MMAs see are too small."""

    @property
    def value_bytes(self) -> tuple[float, float]:
        """What the GEMM reads for each value of A, and of B."""

    @property
    def kernels(self) -> dict[str, Kernel]:
        """Those that run before the GEMM."""

    def parameters(self) -> Mapping[str, Parameter]: ...

    def prepare(self, problem: Problem, geometry: Any) -> tuple[list[Launch], dict[str, Any]]:
        """The launches before the GEMM, and the GEMM's arguments for `parameters`."""


@dataclass(frozen=True)
class Roles(roles.Roles, Generic[Shape]):
    skeleton: Callable[[Roles[Shape], Any], None]
    geometry: Shape
    operands: Operands
    produce: Callable[[Cta[Roles[Shape]], dsl.Int32], None]
    load_stage: Callable[[Cta[Roles[Shape]], Tile, dsl.Int32, Cursor], None]
    multiply: Callable[[Cta[Roles[Shape]], dsl.Int32, Cursors], tuple[Slabs, Cursors]]
    store: Callable[[Cta[Roles[Shape]], dsl.Int32, Tile, Slabs, dsl.Float32], None]
    schedule: Schedule
    output: str = "f16"
    orientation: Upright = field(default_factory=Upright)
    grid: Persistent = field(default_factory=Persistent)

    @property
    def shared(self) -> SharedPlan:
        return self.schedule.shared(self.geometry, self.geometry.threads // thread.WARP)

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        parameters = {
            **self.operands.parameters(),
            "c": Parameter.TENSOR_MAP,
            **TENSOR_SCALES,
            "k": Parameter.INT32,
            **self.schedule.parameters(),
        }
        gemm = self.gemm_kernel(parameters, self.geometry.threads)
        return {**self.operands.kernels, **self.schedule.kernels(), "gemm": gemm}

    def plan(self, problem: Problem) -> list[Launch]:
        problem = self.orientation.orient(problem)
        before, operands = self.operands.prepare(problem, self.geometry)
        args = {
            **operands,
            "c": self.orientation.output_map(problem.c),
            **problem.tensor_scales(),
            **self.schedule.arguments_for(problem, self.geometry),
        }
        gemm = self.grid.launch(self.kernels["gemm"], problem, self.geometry, args, bool(before))
        return [*before, gemm]

    def structure(self, problem: Problem) -> Structure:
        geometry, oriented = self.geometry, self.orientation.orient(problem)
        split, split_k = self.grid.stretches(oriented, geometry)
        return Structure(
            geometry.tile_m,
            geometry.tile_n,
            geometry.cluster,
            geometry.stage_k,
            k_in_flight(geometry.shared, geometry.stage_k),
            CONSUMER_WARPS,
            self.schedule,
            swapped=oriented.a is not problem.a,
            split=split,
            split_k=split_k,
            value_bytes=self.operands.value_bytes,
        )
