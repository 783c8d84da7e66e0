"""The ideas of steps 30 to 33, each tried on step24, where we can measure."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from common.device import clock, dsl, half, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.launch import Launch
from common.runtime.operands import ATOM_K, Problem
from common.schedule import Tile
from ladder import step23, step24
from ladder.step import Step
from ladder.step20.epilogue import BOX_VALUES, first_row, store_box
from ladder.step20.geometry import CONSUMER_WARPS, STORE_BYTES, STORE_COLUMNS, Geometry
from ladder.step20.host import Persistent
from ladder.step20.kernel import gemm
from ladder.step20.roles import Roles, Slabs
from ladder.step21.loader import load_share_of_b
from ladder.step21.schedule import Bands


def multicasts() -> list[Step]:
    """B shared by one, two and four CTAs. Hopper has no fallback, so fours leave SMs idle."""

    def shared_by(ctas: int, sms: int) -> Step:
        roles: Any = step24.STEP.roles
        return step24.STEP.but(
            name=f"{ctas} to a cluster, {sms} SMs",
            geometry=replace(roles.geometry, cluster=ctas, tile_m=128 * ctas),
            schedule=Bands(height=32 // ctas),
            grid=OnSomeSms(sms),
        )

    return [shared_by(1, 132), shared_by(2, 132), shared_by(2, 120), shared_by(4, 120)]


def kept_operands() -> list[Step]:
    """On step23, whose loader is the simplest. Its schedule already sweeps a band of A along N."""
    kept = step23.STEP.but(name="A evict-last", load_stage=load_keeping_a)
    return [step23.STEP, kept, kept.but(name="and 24 MiB set aside", schedule=KeptBands(16))]


def paced_stores() -> list[Step]:
    paced = (step24.STEP.but(name=f"{ns} ns pauses", store=PacedStore(ns)) for ns in (100, 500))
    return [step24.STEP, *paced]


def early_prefetches() -> list[Step]:
    return [step24.STEP, step24.STEP.but(name="early prefetch", skeleton=prefetch_then_start)]


@dataclass(frozen=True)
class OnSomeSms(Persistent):
    sms: int = field(metadata=dsl.HOST_ONLY)

    def launch(
        self, problem: Problem, geometry: Geometry, args: Mapping[str, Any], dependent: bool
    ) -> Launch:
        fewer = replace(problem, sm_count=min(self.sms, problem.sm_count))
        return super().launch(fewer, geometry, args, dependent)


@dataclass(frozen=True)
class KeptBands(Bands):
    set_aside_mib: int = field(default=24, metadata=dsl.HOST_ONLY)


def load_keeping_a(cta: Cta[Roles[Any]], tile: Tile, k: dsl.Int32, cursor: Cursor) -> None:
    row = tile.row * cta.roles.geometry.tile_m + cta.rank * cta.roles.geometry.cta_rows
    slot, ready = cursor.slot, cta.rings.operands.ready(cursor)
    keep, scales_at = tma.eviction_policy("evict_last"), (0, 0, k // ATOM_K, row // ATOM_ROWS)
    load_share_of_b(cta, tile, k, cursor)
    tma.load_with(cta.shared.a[slot], cta.args.a, (k // 2, row), ready, policy=keep)
    tma.load_with(cta.shared.a_scales[slot], cta.args.a_scales, scales_at, ready, policy=keep)


@dataclass(frozen=True)
class PacedStore(dsl.Fixed):
    """A pause between a warp's four boxes of C, except on its last tile."""

    nanoseconds: int

    @dsl.jit
    def __call__(
        self, cta: Cta[Roles[Any]], warp: dsl.Int32, tile: Tile, slabs: Slabs, scale: dsl.Float32
    ) -> None:
        geometry, more = cta.roles.geometry, cta.roles.schedule.next(cta, tile).exists
        for box in dsl.range_constexpr(geometry.tile_n // STORE_COLUMNS):
            if more & (box > 0):
                clock.pause(self.nanoseconds)
            values = slabs[0][box * BOX_VALUES : (box + 1) * BOX_VALUES]
            pairs = half.pack(values, scale, cta.roles.output)
            buffer = cta.shared.staging[warp] + box % geometry.store_stages * STORE_BYTES
            column = tile.column * geometry.tile_n + box * STORE_COLUMNS
            store_box(cta, buffer, pairs, first_row(cta, warp, tile), column)


@dsl.jit
def prefetch_then_start(roles: Roles[Any], args: Any) -> None:
    """The maps, and the first 768 of K of A. The pass is still writing B."""
    if thread.uniform(thread.index() // thread.WARP) == CONSUMER_WARPS and thread.elect():
        prefetch_maps(args)
        cta, geometry = Cta(roles, args, roles.shared), roles.geometry
        row = roles.schedule.first(cta).row * geometry.tile_m + cta.rank * geometry.cta_rows
        for k in range(0, dsl.min(args.k, 768), geometry.stage_k):
            tma.prefetch(args.a, (k // 2, row))
            tma.prefetch(args.a_scales, (0, 0, k // ATOM_K, row // ATOM_ROWS))
    gemm(roles, args)


def prefetch_maps(args: Any) -> None:
    for tensor_map in (args.a, args.a_scales, args.b, args.c):
        tma.prefetch_map(tensor_map)
