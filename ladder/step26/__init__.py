"""Few tiles: split K across a cluster so that every SM works, and add up in a fixed order."""

from common.schedule import RowMajor
from ladder import step25
from ladder.step20.kernel import PackedOperands, decode_a_and_multiply
from ladder.step26.reduction import add_up_and_store, produce_and_join
from ladder.step26.split import ShortGeometry, SplitK, load_own_stretch

STEP = step25.STEP.but(
    title="Split K",
    grid=SplitK(),
    load_stage=load_own_stretch,
    produce=produce_and_join,
    store=add_up_and_store,
    # A pass would be a second launch, for a handful of rows. So back to step20's main loop.
    geometry=ShortGeometry(),
    operands=PackedOperands(),
    multiply=decode_a_and_multiply,
    schedule=RowMajor(),
).of_folder(__name__)
