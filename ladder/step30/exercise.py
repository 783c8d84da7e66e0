"""The exercise of notebook 30: who must hear that a slot is free?"""

from collections.abc import Callable
from typing import Any

from common.device import dsl
from ladder.exercise import checker, run
from ladder.step00.geometry import whole_groups
from ladder.step00.kernel import run_warps
from ladder.step00.roles import Roles
from ladder.step02.main_loop import multiply_groups
from ladder.step30 import STEP
from ladder.step30.cluster import ClusterCta


@checker
def check(told: Callable[[dsl.Int32, dsl.Int32], dsl.Int32]) -> str:
    def skeleton(roles: Roles, args: Any) -> None:
        cta = ClusterCta(roles, args)
        cta.set_free_multicast_mask(told(cta.row, cta.column))
        run_warps(cta)

    # The tails of K play no part here, and the kernel compiles sooner without them.
    step = STEP.but(skeleton=skeleton, k_extent=whole_groups, multiply=multiply_groups)
    counters = run(step, 512, 512, 2304, sm_count=8, placement="preferred")
    return (
        f"Four pairs went round their rings with no race, and read "
        f"{counters['tma_load_bytes'] // 4:,} bytes a tile from the L2."
    )
