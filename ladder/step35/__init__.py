"""Few tiles: split K across a cluster, and add up the sums in its shared memory.

FlashInfer's low-latency GEMM splits K across a cluster too.
"""

from ladder import step34
from ladder.step34.kernel import Geometry
from ladder.thin.settings import by_tokens
from ladder.thin.split import SplitK, add_up_and_store, load_own_stretch

STEP = by_tokens(
    step34.STEP.but(
        title="Split K in a cluster",
        grid=SplitK(),
        load_stage=load_own_stretch,
        store=add_up_and_store,
        # With half the ring, two CTAs share an SM, and a split need not divide the SMs evenly.
        geometry=Geometry(stages=4),
    )
).of_folder(__name__)
