"""Few tiles: split K across a cluster so that every SM works, and add up in a fixed order."""

from ladder import step18
from ladder.step18.kernel import Geometry
from ladder.thin.settings import by_tokens
from ladder.thin.split import SplitK, add_up_and_store, load_own_stretch

STEP = by_tokens(
    step18.STEP.but(
        title="Split K",
        grid=SplitK(),
        load_stage=load_own_stretch,
        store=add_up_and_store,
        # With half the ring, two CTAs share an SM, and a split need not divide the SMs evenly.
        geometry=Geometry(stages=4),
    )
).of_folder(__name__)
