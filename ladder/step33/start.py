"""No load may start until the whole cluster has made its barriers. A prefetch needs none."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from common.device import dsl, thread, tma
from common.schedule import Tile
from ladder.step00.geometry import OPERAND_WARP, SCALE_WARP
from ladder.step00.kernel import run_warps
from ladder.step00.roles import Roles
from ladder.step30.cluster import ClusterCta, Slice, code_slices, scale_slices
from ladder.step30.roles import Settings


@dataclass(frozen=True)
class PrefetchFirst(Settings):
    prefetch_k: int = field(default=768, metadata=dsl.HOST_ONLY)
    """How much of its first tile each loader asks the L2 to fetch."""

    @dsl.jit
    def __call__(self, roles: Roles, args: Any) -> None:
        cta, warp = ClusterCta(roles, args), thread.index() // thread.WARP
        if roles.one_lane():
            if warp == OPERAND_WARP:
                prefetch(cta, code_slices, roles.geometry.operand_k)
            elif warp == SCALE_WARP:
                prefetch(cta, scale_slices, roles.geometry.scale_k)
        run_warps(cta)


@dsl.jit
def prefetch(
    cta: ClusterCta,
    slices: Callable[[ClusterCta, Tile, dsl.Int32], tuple[Slice, Slice]],
    stage_k: int,
) -> None:
    """The very slices that this loader will ask for, so that no byte is prefetched twice."""
    tile = cta.roles.schedule.first(cta)
    for k in range(0, dsl.min(cta.args.k, cta.args.prefetch_k), stage_k):
        a, b = slices(cta, tile, k)
        tma.prefetch(a.tensor_map, a.at)
        tma.prefetch(b.tensor_map, b.at)
