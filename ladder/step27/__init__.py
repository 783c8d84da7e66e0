"""A few rows: each warp takes stages of its own, and decodes both operands into its registers."""

from ladder import step26
from ladder.step20.kernel import load_packed
from ladder.step21.loader import only_load
from ladder.step25.epilogue import Swapped
from ladder.step26.split import SplitK
from ladder.step27.geometry import StreamingGeometry
from ladder.step27.kernel import add_up_warps_and_store, multiply_own_stages, prefetch_first

STEP = step26.STEP.but(
    title="A stage for each warp",
    geometry=StreamingGeometry(),
    multiply=multiply_own_stages,
    skeleton=prefetch_first,
    store=add_up_warps_and_store,
    # K is now split between warps, so there is no cluster, and nothing to produce but copies.
    grid=SplitK(most=1, dependent=True),
    produce=only_load,
    load_stage=load_packed,
    orientation=Swapped(box_rows=8),
).of_folder(__name__)
