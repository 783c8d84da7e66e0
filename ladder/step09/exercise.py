"""The exercise of notebook 09: an order for a product that is much wider than it is tall."""

from common.bench.l2_model import Footprint, simulate, waves_of
from ladder.exercise import NotYetError, checker
from ladder.step09 import STEP, orders
from ladder.step09.orders import Grid, Order
from ladder.step09.routes import Routed

WIDE = Grid(rows=8, columns=64, split=(36, 40))
"""2048 × 16384 × 8192 on a GB300 that splits 72/80."""


def _crossed(order: Order) -> float:
    waves = waves_of(order(WIDE), WIDE.split[0])
    return simulate(waves, Footprint.nvfp4(256, 256, 8192), 128 << 20, sides=2).crossed


@checker
def check(order: Order) -> str:
    STEP.but(schedule=Routed(order)).count(520, 1100, 16, sm_count=8)
    if (waves := max(map(len, order(WIDE)))) > (fewest := max(map(len, orders.owned(WIDE)))):
        raise NotYetError(f"The kernel is right, but it takes {waves} waves where {fewest} do.")
    share = _crossed(order) / _crossed(orders.owned)
    if share > 0.7:
        raise NotYetError(f"The kernel is right, but {share:.0%} as much crosses. Reach 70%.")
    return f"The kernel is right, and in the simulation only {share:.0%} as much crosses."
