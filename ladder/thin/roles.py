"""The tile, the roles and the launch of a Blackwell kernel that computes Cᵀ = B Aᵀ.

In the kernel, A is the weights and B is the tokens. A CTA computes one tile and exits.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

from common.device import dsl, thread
from common.device.cta import Cta
from common.device.ring import Cursor
from common.device.shared import Barriers, Buffer, SharedPlan
from common.limits.structure import Structure, k_in_flight
from common.nvfp4.elements import BLOCK
from common.nvfp4.scale_layout import ATOM_ROWS, Layout
from common.runtime.launch import Kernel, Launch, Parameter
from common.runtime.operands import ATOM_K, TENSOR_SCALES, Problem, code_map, scale_map
from common.runtime.targets import RESERVED_SHARED, Target
from common.runtime.tensor_map import TensorMap
from common.schedule import RowMajor, Schedule, Tile
from common.sizes import Shape
from ladder import roles

ThinCta: TypeAlias = "Cta[Any]"
"""A CTA whose roles are `ThinRoles`, or a ladder's own kind of them."""

SUM_ROW_BYTES = 4 * ATOM_ROWS + 16
"""One token's FP32 sums. The padding starts each row four banks after the last."""


def swapped(problem: Problem) -> Problem:
    """The same product with the weights as A. C keeps the caller's shape."""
    return replace(problem, a=problem.b, b=problem.a)


@dataclass(frozen=True)
class ThinGeometry(dsl.Fixed):
    """128 rows of weights by `tile_n` tokens. One ring holds both operands and their scales."""

    tile_n: int
    stages: int
    stage_k: int

    tile_m: ClassVar[int] = ATOM_ROWS
    cluster: ClassVar[int] = 1
    target: ClassVar[Target]
    narrowest: ClassVar[int]
    warps: ClassVar[int]
    mma_warps: ClassVar[int]

    def __post_init__(self) -> None:
        least, most = self.narrowest, self.target.shared_bytes
        code_bytes = self.stages * (self.tile_m + self.tile_n) * self.code_row_bytes
        if self.tile_n not in range(least, ATOM_ROWS + 1, least):
            reason = f"tile_n is {self.tile_n}, and must be a multiple of {least} up to {ATOM_ROWS}"
        elif self.stage_k not in (128, 256):
            reason = f"stage_k is {self.stage_k}, and must be 128 or 256"
        elif code_bytes < self.tile_n * SUM_ROW_BYTES:
            reason = f"stages is {self.stages}, which is too few to hold a tile's sums afterwards"
        elif self.shared.bytes > most:
            needed = f"{self.shared.bytes:,} bytes of shared memory"
            reason = f"stages is {self.stages}, which needs {needed}, and {most:,} fit"
        else:
            return
        raise ValueError(reason)

    @property
    def token_layout(self) -> Layout:
        """The tokens' scales have one atom for each tile."""
        raise NotImplementedError

    @staticmethod
    def token_atom_bytes(tile_n: int) -> int:
        raise NotImplementedError

    @property
    def code_row_bytes(self) -> int:
        return self.stage_k // 2

    @property
    def scale_columns(self) -> int:
        return self.stage_k // BLOCK

    @property
    def atoms(self) -> int:
        """The atoms of scales along K in one stage."""
        return self.stage_k // ATOM_K

    def stage_bytes(self, tile_n: int) -> int:
        codes = (self.tile_m + tile_n) * self.code_row_bytes
        return codes + self.tile_m * self.scale_columns + self.atoms * self.token_atom_bytes(tile_n)

    @property
    def shared(self) -> SharedPlan:
        token_scale_bytes = self.atoms * self.token_atom_bytes(self.tile_n)
        return SharedPlan(
            rings={"operands": Barriers(self.stages, free_arrivals=self.mma_warps)},
            buffers={
                "a": Buffer(self.tile_m * self.code_row_bytes, self.stages),
                "b": Buffer(self.tile_n * self.code_row_bytes, self.stages),
                "a_scales": Buffer(self.tile_m * self.scale_columns, self.stages, align=128),
                "b_scales": Buffer(token_scale_bytes, self.stages, align=128),
            },
        )

    @property
    def ctas_an_sm(self) -> int:
        """How many an SM's shared memory holds. Its registers and its TMEM hold two."""
        return min(2, self.target.ctas_an_sm(self.shared.bytes, self.warps * thread.WARP))

    def deepest(self, tile_n: int, ctas_an_sm: int = 1) -> Self:
        """That width, with as many stages as let so many CTAs share an SM."""
        whole = self.target.shared_bytes + RESERVED_SHARED
        room = whole // ctas_an_sm - RESERVED_SHARED - self.shared.spans["a"].start
        return replace(self, tile_n=tile_n, stages=room // self.stage_bytes(tile_n))


@dataclass(frozen=True)
class WholeK(dsl.Fixed):
    """The grid of one CTA for each tile."""

    dependent: bool = field(default=True, metadata=dsl.HOST_ONLY)
    """Programmatic dependent launch: set up while the launch before still runs."""

    def stretches(self, problem: Problem, geometry: ThinGeometry) -> tuple[int, int]:
        """Into how many stretches a tile's K is cut, and how long each is."""
        return 1, problem.k

    def settled(self, problem: Problem, geometry: ThinGeometry) -> Self:
        return self


@dataclass(frozen=True)
class ThinRoles(roles.Roles):
    skeleton: Callable[[Any, Any], None]
    geometry: ThinGeometry
    grid: WholeK
    load_stage: Callable[[ThinCta, Tile, dsl.Int32, Cursor], None]
    multiply: Callable[..., Any]
    store: Callable[[ThinCta, Tile, dsl.Float32], None]
    output: str = "f16"

    schedule: ClassVar[Schedule] = RowMajor()
    """Tiles that share their weights are neighbours, and so run together."""

    @property
    def default_shape(self) -> Shape:
        """One ragged tile, with enough of K to be split, and for each half to wrap its ring."""
        geometry = self.geometry
        return geometry.tile_n - 3, 100, max(2048, 2 * geometry.stages * geometry.stage_k) + 272

    @property
    def a_layout(self) -> Layout:
        """That of the caller's A, which is the tokens."""
        return self.geometry.token_layout

    @cached_property
    def kernels(self) -> dict[str, Kernel]:
        parameters = {
            **dict.fromkeys(("a", "b", "a_scales", "b_scales"), Parameter.TENSOR_MAP),
            **TENSOR_SCALES,
            "c": Parameter.POINTER,
            **dict.fromkeys(("tokens", "c_columns", "k"), Parameter.INT32),
            **self.schedule.parameters(),
        }
        gemm = Kernel(
            "gemm",
            self.skeleton,
            self,
            parameters,
            threads=self.geometry.warps * thread.WARP,
            shared_bytes=self.geometry.shared.bytes,
            shared_parts=self.geometry.shared.parts,
        )
        return {"gemm": gemm}

    def settled(self, problem: Problem) -> Self:
        return replace(self, grid=self.grid.settled(swapped(problem), self.geometry))

    def plan(self, problem: Problem) -> list[Launch]:
        geometry, problem = self.geometry, swapped(problem)
        (rows, columns), (split, k) = (
            problem.tiles(geometry),
            self.grid.stretches(problem, geometry),
        )
        # A side of a box holds at most 256 bytes, so an atom is described as four lines.
        atoms = problem.b.repacked_scales(geometry.token_layout.repack)
        lines = atoms.view(*atoms.shape[:2], 4, -1)
        args = {
            "a": code_map(problem.a, geometry.tile_m, geometry.stage_k, geometry.code_row_bytes),
            "b": code_map(problem.b, geometry.tile_n, geometry.stage_k, geometry.code_row_bytes),
            "a_scales": scale_map(problem.a, geometry.tile_m, geometry.stage_k),
            "b_scales": TensorMap(lines, box=(1, geometry.atoms, *lines.shape[2:])),
            **problem.tensor_scales(),
            "c": problem.c,
            "tokens": problem.c.shape[0],
            "c_columns": problem.c.shape[1],
            "k": k,
            **self.schedule.arguments(rows, columns),
        }
        ctas = rows * columns * split
        return [Launch(self.kernels["gemm"], ctas, args, self.grid.dependent, cluster=split)]

    def structure(self, problem: Problem) -> Structure:
        geometry = self.geometry
        split, split_k = self.grid.stretches(swapped(problem), geometry)
        return Structure(
            geometry.tile_m,
            geometry.tile_n,
            geometry.cluster,
            geometry.stage_k,
            k_in_flight(geometry.shared, geometry.stage_k),
            geometry.mma_warps,
            swapped=True,
            split=split,
            split_k=split_k,
            ctas_an_sm=geometry.ctas_an_sm,
        )
