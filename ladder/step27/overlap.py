"""A launch of 16 µs cannot afford to leave the memory idle while the one before it winds down."""

from __future__ import annotations

from typing import Any

from common.device import dsl, memory, thread, tma
from common.device.cta import Cta
from common.nvfp4.scale_layout import ATOM_ROWS
from common.runtime.operands import ATOM_K
from ladder.step20.geometry import CONSUMER_WARPS
from ladder.step20.kernel import gemm
from ladder.step20.roles import Roles
from ladder.step27.geometry import StreamingGeometry


@dsl.jit
def prefetch_first(roles: Roles[StreamingGeometry], args: Any) -> None:
    """The launch before may still be writing the operands, so nothing may be loaded yet.

    But it may be prefetched. That only brings lines into the L2, where later writes find them.
    """
    thread.allow_dependent_launch()
    if thread.uniform(thread.index() // thread.WARP) == CONSUMER_WARPS + 1 and thread.elect():
        prefetch_arguments(args)
        prefetch_weights(Cta(roles, args, roles.shared))
    gemm(roles, args)


def prefetch_arguments(args: Any) -> None:
    for tensor_map in (args.a, args.a_scales, args.b, args.b_scales, args.c):
        tma.prefetch_map(tensor_map)
    memory.prefetch(args.a_tensor_scale)
    memory.prefetch(args.b_tensor_scale)


@dsl.jit
def prefetch_weights(cta: Cta[Roles[StreamingGeometry]]) -> None:
    """Each warp's first stage."""
    geometry, args = cta.roles.geometry, cta.args
    row = cta.roles.schedule.first(cta).row * geometry.tile_m
    for k in range(0, dsl.min(args.k, CONSUMER_WARPS * geometry.stage_k), geometry.stage_k):
        tma.prefetch(args.a, (k // 2, row))
        tma.prefetch(args.a_scales, (0, 0, k // ATOM_K, row // ATOM_ROWS))
