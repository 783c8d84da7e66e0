"""Give each row of tiles to one side of the L2, and walk each side's rows in 8×8 pockets.

The Hopper ladder tries the same schedule, so it lives in `common`: the orders in
`device/orders.py`, the table and its claims in `device/routes.py`, the probe in `bench/sides.py`.
"""

from common.device import orders
from common.device.routes import Routed
from ladder import step00, step08

STEP = step08.STEP.but(
    title="L2 ownership", targets=step00.STEP.targets, schedule=Routed(order=orders.owned)
)
