"""What every later step must keep of this one."""

from typing import Any

from common.runtime.operands import count_tiles
from ladder.step import Step


def holds(step: Step) -> bool:
    """At 8192³, no row of tiles is computed on both sides of the L2."""
    roles: Any = step.roles
    rows, columns = count_tiles(8192, 8192, roles.geometry)
    routes = roles.schedule.routes(rows, columns, clusters := 76)
    first, second = (
        {row for route in side for row, _ in route}
        for side in (routes[: clusters // 2], routes[clusters // 2 :])
    )
    return first.isdisjoint(second)
