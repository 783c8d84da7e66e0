"""The exercise of notebook 09: an order for a product that is much wider than it is tall."""

from itertools import chain

from common.bench.l2_model import Footprint, simulate, waves_of
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step09 import STEP, orders
from ladder.step09.orders import Grid, Order, Routes
from ladder.step09.routes import Routed

WIDE = Grid(rows=8, columns=64, split=(36, 40))
"""2048 × 16384 × 8192 on a GB300 that splits 72/80."""


def _crossed(routes: Routes) -> float:
    waves = waves_of(routes, WIDE.split[0])
    return simulate(waves, Footprint.nvfp4(256, 256, 8192), 128 << 20, sides=2).crossed


@checker
def check(order: Order) -> str:
    routes, owned = order(WIDE), orders.owned(WIDE)
    if len(routes) != WIDE.clusters or sorted(chain(*routes)) != WIDE.tiles:
        raise NotYetError(
            f"On 8×64 tiles, {WIDE.clusters} routes must hold each of the {len(WIDE.tiles)} tiles "
            f"once. Your {len(routes)} routes hold {sum(map(len, routes))} tiles, and leave out "
            f"{len({*WIDE.tiles} - {*chain(*routes)})}."
        )
    run(step := STEP.but(schedule=Routed(order)), 520, 1100, 16, sm_count=8)
    if (waves := max(map(len, routes))) > (fewest := max(map(len, owned))):
        raise NotYetError(f"The kernel is right, but it takes {waves} waves where {fewest} do.")
    if (share := _crossed(routes) / _crossed(owned)) > 0.7:
        raise NotYetError(f"The kernel is right, but {share:.0%} as much crosses. Reach 70%.")
    found = f"The kernel is right, and in the simulation only {share:.0%} as much crosses."
    return with_speed(found, STEP, step, (2048, 16384, 8192))
