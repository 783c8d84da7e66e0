"""The parts of an SM120 kernel that a later step may replace, and the launch that they make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from common.device import dsl
from common.device.cta import Cta
from common.device.mma import Accumulator, Fragment
from common.device.ring import Cursor
from common.device.shared import SharedPlan
from common.limits.structure import Structure, k_in_flight
from common.nvfp4.scale_layout import Layout
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import ATOM_K, TENSOR_SCALES, Problem, code_map, scale_map
from common.runtime.tensor_map import TensorMap
from common.schedule import RowMajor, Schedule, Tile
from ladder import roles
from ladder.step10.geometry import HELPER_WARPS, Geometry

if TYPE_CHECKING:
    from ladder.step10.store import Store

Sums: TypeAlias = list[list[Accumulator]]
"""A warp's share of a tile: in each band, one accumulator for each of its MMAs across."""
Helper: TypeAlias = "Callable[[Cta[Roles]], None]"
Reader: TypeAlias = "Callable[[Cta[Roles], dsl.Int32, dsl.Int32, int], Fragments]"

_BOX_SIDE = 128


class Fragments(NamedTuple):
    """What a warp multiplies for 64 values along K: every one of `a` by every one of `b`."""

    a: list[Fragment]
    b: list[Fragment]


@dataclass(frozen=True)
class Roles(roles.Roles):
    skeleton: Callable[[Roles, Any], None]
    geometry: Geometry
    helpers: tuple[Helper, ...]
    """What each warp after the MMA warps does. Every one of them walks the schedule."""
    a_scale_layout: Callable[[Geometry], Layout]
    read: Reader
    mma: Callable[[Accumulator, Fragment, Fragment], Accumulator]
    multiply: Callable[[Cta[Roles], dsl.Int32, Cursor], tuple[Sums, Cursor]]
    drain: Callable[[Cta[Roles], dsl.Int32, Tile, Sums, dsl.Float32, dsl.Int32], dsl.Int32]
    store: Store
    schedule: Schedule
    output: str = "f16"

    def __post_init__(self) -> None:
        if len(self.helpers) > HELPER_WARPS:
            raise ValueError(f"there are {len(self.helpers)} helpers for {HELPER_WARPS} warps")
        layout, tile_m = self.a_layout, self.geometry.tile_m
        if tile_m % layout.rows or layout.rows % 32:
            raise ValueError(
                f"a tile of {tile_m} rows is not made of atoms of {layout.rows} rows of scales, or "
                "those are no multiple of 32. Change a_scale_layout too, as step15 does"
            )

    @property
    def a_layout(self) -> Layout:
        return self.a_scale_layout(self.geometry)

    @property
    def shared(self) -> SharedPlan:
        return self.schedule.shared(self.geometry, self.geometry.mma_warps + len(self.helpers))

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        parameters = {
            **dict.fromkeys(("a", "b", "a_scales", "b_scales", "c"), Parameter.TENSOR_MAP),
            **TENSOR_SCALES,
            "k": Parameter.INT32,
            **self.schedule.parameters(),
        }
        gemm = self.gemm_kernel(parameters, self.geometry.threads)
        return {**self.schedule.kernels(), "gemm": gemm}

    def plan(self, problem: Problem) -> list[Launch]:
        geometry = self.geometry
        box = (geometry.band_rows, geometry.store_columns)
        args = {
            "a": code_map(problem.a, geometry.tile_m, geometry.stage_k, geometry.code_row_bytes),
            "b": code_map(problem.b, geometry.tile_n, geometry.stage_k, geometry.code_row_bytes),
            "a_scales": self._a_scale_map(problem.a),
            "b_scales": scale_map(problem.b, geometry.tile_n, geometry.stage_k),
            "c": TensorMap(problem.c, box, swizzle=geometry.store_row_bytes),
            **problem.tensor_scales(),
            "k": problem.k,
            **self.schedule.arguments_for(problem, geometry),
        }
        return [Launch(self.kernels["gemm"], self.schedule.ctas(problem, geometry), args)]

    def structure(self, problem: Problem) -> Structure:
        geometry = self.geometry
        return Structure(
            geometry.tile_m,
            geometry.tile_n,
            geometry.cluster,
            geometry.stage_k,
            k_in_flight(geometry.shared, geometry.stage_k),
            geometry.mma_warps,
            self.schedule,
        )

    def _a_scale_map(self, a: NVFP4Tensor) -> TensorMap:
        """As `scale_map`, for atoms of any height."""
        atoms = a.repacked_scales(self.a_layout.repack)
        atoms = atoms.view(*atoms.shape[:2], -1, _BOX_SIDE)
        down, across = self.geometry.tile_m // self.a_layout.rows, self.geometry.stage_k // ATOM_K
        return TensorMap(atoms, box=(down, across, *atoms.shape[2:]))


@dataclass(frozen=True)
class Persistent(RowMajor):
    """The first schedule: one CTA on each SM, and a fixed share of the tiles for each."""
