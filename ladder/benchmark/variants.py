"""Variants of the Hopper steps that test one idea each. The notebooks plot winners and losers.

Those from `multicasts` on try the ideas of steps 30 to 33 on a GPU where we can measure them.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from common.device import clock, dsl, half, thread, tma
from common.device.cta import Cta
from common.device.ring import Cursor
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.launch import Kernel, Launch
from common.runtime.operands import ATOM_K, Problem
from common.schedule import Tile
from ladder import step22, step23, step24, step27
from ladder.families.hopper_choice import CANDIDATES
from ladder.step import Step
from ladder.step09 import orders
from ladder.step09.routes import Routed
from ladder.step20.geometry import CONSUMER_WARPS, STORE_BYTES, STORE_COLUMNS, Geometry
from ladder.step20.kernel import BOX_VALUES, first_row, gemm, store_box
from ladder.step20.roles import Persistent, Roles, Slabs
from ladder.step21.loader import load_share_of_b
from ladder.step21.schedule import Bands
from ladder.step26.split import SplitK
from ladder.tuning.space import resized


def routed(order: orders.Order) -> Step:
    """step23 on step09's route table. Its pass is whole, so B suits any order of tiles."""
    return step23.STEP.but(name=order.__name__.replace("_", "-"), schedule=Routed(order=order))


def tile_orders() -> list[Step]:
    return [step23.STEP, *map(routed, orders.ORDERS)]


def small_steps() -> list[Step]:
    """The GB300 article's hints, as edits of the PTX."""
    step = step23.STEP
    # A shuffle from lane 0 is all that tells ptxas that the warp's index is uniform.
    plain = _edit(
        step.ptx, r"shfl\.sync\.idx\.b32\s+(%\w+), (%\w+), 0, 31, -1;", r"mov.b32 \1, \2;"
    )
    streamed = _evict_first(step.ptx, r"cp\.async\.bulk\.tensor\.2d\.global\S+")
    return [
        step,
        replace(step.with_ptx(plain), name="no uniform hint"),
        replace(step.with_ptx(streamed), name="evict-first C"),
    ]


def narrow_loops() -> list[Step]:
    """Both main loops under an MMA of half the width, which hides half as much decoding."""
    return [resized(step.STEP, tile_n=128, stages=8) for step in (step22, step23)]


def widths() -> list[Step]:
    """step24, and step25 with each tile that `ladder.gemm` may give it."""
    return [step24.STEP, *(c.step for c in CANDIDATES if c.step.name.startswith("step25"))]


def launches() -> list[Step]:
    """step27, taken back to an ordinary launch in two moves."""
    step = step27.STEP
    no_prefetch = step.but(name="no prefetch", skeleton=gemm)
    return [step, no_prefetch, no_prefetch.but(name="not dependent", grid=SplitK(most=1))]


def _evict_first(ptx: str, opcode: str) -> str:
    policy = ".reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0;"
    return _edit(ptx, rf"({opcode}) (.*);", rf"{{ {policy} \1.L2::cache_hint \2, policy; }}")


def _edit(ptx: str, pattern: str, replacement: str) -> str:
    edited, count = re.subn(pattern, replacement, ptx)
    if not count:
        raise LookupError(f"the PTX no longer holds {pattern}")
    return edited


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
        self,
        kernel: Kernel,
        problem: Problem,
        geometry: Geometry,
        args: Mapping[str, Any],
        dependent: bool,
    ) -> Launch:
        fewer = replace(problem, sm_count=min(self.sms, problem.sm_count))
        return super().launch(kernel, fewer, geometry, args, dependent)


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
