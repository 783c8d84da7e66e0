"""Give each row of tiles to one side of the L2, and walk them in an order that suits the shape."""

from ladder import step00, step08
from ladder.step09.routes import Routed

STEP = step08.STEP.but(
    title="L2 ownership", targets=step00.STEP.targets, schedule=Routed()
).of_folder(__name__)
