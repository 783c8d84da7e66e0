"""The parts of a GB300 kernel that a later step may replace, and the launch that they add up to."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

from common.device import dsl, memory, thread
from common.device.cta import Cta
from common.device.ring import Cursor, PairRing
from common.device.shared import SharedPlan
from common.limits.structure import Structure, k_in_flight
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import TENSOR_SCALES, Problem, code_map, scale_map
from common.runtime.targets import Target
from common.schedule import Schedule, Tile
from ladder import roles
from ladder.step00.accumulators import BAND, OneAccumulator
from ladder.step00.geometry import LEADER, LINE_BYTES, PAIR, WARPS, Geometry

Loader: TypeAlias = "Callable[[PairCta, Tile, Cursor], Cursor]"


@dataclass(frozen=True)
class Roles(roles.Roles):
    skeleton: Callable[[Roles, Any], None]
    geometry: Geometry
    one_lane: Callable[[], dsl.Boolean]
    k_extent: Callable[[Geometry, dsl.Int32], dsl.Int32]
    load_operands: Loader
    load_scales: Loader
    multiply: Callable[
        [PairCta, dsl.Int32, dsl.Int32, Cursor, Cursor, Cursor], tuple[Cursor, Cursor]
    ]
    accumulators: OneAccumulator
    drain: Callable[[PairCta, Tile, dsl.Int32, Cursor, dsl.Float32], None]
    store: Callable[[Cta[Roles], dsl.Int32, dsl.Int32, list[dsl.Int32]], None]
    schedule: Schedule
    exact_threads: bool
    output: str = "f16"

    @property
    def shared(self) -> SharedPlan:
        return self.schedule.shared(self.geometry, WARPS)

    def on(self, target: Target) -> Roles:
        """A B200 has no K=96. It walks the same stages in MMAs of K=64."""
        return self if target.has_k96 else replace(self, geometry=replace(self.geometry, mma_k=64))

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        parameters = {
            **dict.fromkeys(("a", "b", "a_scales", "b_scales"), Parameter.TENSOR_MAP),
            **TENSOR_SCALES,
            "c": Parameter.POINTER,
            **dict.fromkeys(("m", "c_columns", "k"), Parameter.INT32),
            **self.schedule.parameters(),
        }
        gemm = self.gemm_kernel(parameters, WARPS * thread.WARP, self.exact_threads)
        return {**self.schedule.kernels(), "gemm": gemm}

    def plan(self, problem: Problem) -> list[Launch]:
        geometry = self.geometry
        maps = {
            "a": code_map(problem.a, geometry.a_rows, geometry.operand_k, swizzle=LINE_BYTES),
            "b": code_map(problem.b, geometry.b_rows, geometry.operand_k, swizzle=LINE_BYTES),
            "a_scales": scale_map(problem.a, geometry.a_rows, geometry.scale_k),
            "b_scales": scale_map(problem.b, geometry.b_rows, geometry.scale_k),
        }
        args = {
            # As in the article's code, a miss in the L2 fetches no more than was asked for.
            **{name: replace(tensor_map, promotion=0) for name, tensor_map in maps.items()},
            **problem.tensor_scales(),
            "c": problem.c,
            "m": problem.m,
            "c_columns": problem.c.shape[1],
            "k": problem.k,
            **self.schedule.arguments_for(problem, geometry),
        }
        return [Launch(self.kernels["gemm"], self.schedule.ctas(problem, geometry), args)]

    def structure(self, problem: Problem) -> Structure:
        geometry = self.geometry
        # The accumulator is released between the load of a subtile and its stores.
        exposed_columns = (self.accumulators.bands_before_release(geometry) - 1) * BAND
        return Structure(
            geometry.tile_m,
            geometry.tile_n,
            PAIR,
            geometry.operand_k,
            k_in_flight(geometry.shared, geometry.operand_k, geometry.scale_k),
            mma_warps=1,
            schedule=self.schedule,
            group_k=geometry.group_k,
            exposed_drain=exposed_columns / geometry.tile_n,
        )


class PairCta(Cta[Roles]):
    """What each role is given: one CTA's view of the kernel, as half of a pair.

    The cluster is one pair, so `rank` is both the place in the cluster and in the pair.
    """

    def __init__(self, roles: Roles, args: Any) -> None:
        super().__init__(roles, args, roles.shared, PairRing)
        self.leader: dsl.Int32 = LEADER
        """The rank in the cluster of this pair's first CTA."""

    def in_leader(self, address: dsl.Int32) -> dsl.Int32:
        """The same place in the shared memory of the pair's first CTA."""
        return memory.in_cta(address, self.leader)

    def in_peer(self, address: dsl.Int32) -> dsl.Int32:
        """The same place in the shared memory of the pair's other CTA."""
        return memory.in_cta(address, self.leader + (self.rank ^ 1))
