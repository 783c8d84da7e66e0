"""How the loaders, the MMA warp and the drain choose one lane."""

from __future__ import annotations

from common.device import dsl


def lane_zero() -> dsl.Boolean:
    """The same lane as before, in a form that ptxas recognises.

    The comparison is PTX too. Left to the DSL, `lane == 0 and rank == 0` becomes
    `(lane | rank) == 0`, in which ptxas no longer sees a single lane.
    """
    return dsl.ptx(
        "{ .reg .b32 lane; mov.u32 lane, %laneid; setp.eq.u32 $out, lane, 0; }", out=dsl.Boolean
    )
