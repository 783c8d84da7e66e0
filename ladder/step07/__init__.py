"""Stop at the last MMA that holds real values, in every role, and not at the end of its group."""

from common.runtime.targets import SM103
from ladder import step06
from ladder.step07.main_loop import multiply_with_tail
from ladder.step07.plan import WholeMmas

STEP = step06.STEP.but(
    title="Skip the dead tail",
    targets=(SM103,),  # Its subject is a K that 96 does not divide.
    k_extent=WholeMmas(),
    multiply=multiply_with_tail,
).of_folder(__name__)
