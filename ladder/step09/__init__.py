"""Give each row of tiles to one side of the L2, and walk each side's rows in 8×8 pockets."""

from ladder import step00, step08
from ladder.step09 import orders
from ladder.step09.routes import Routed

STEP = step08.STEP.but(
    title="L2 ownership", targets=step00.STEP.targets, schedule=Routed(order=orders.owned)
)
