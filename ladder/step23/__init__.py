"""Write B in the order along K in which A is cheapest to decode."""

from ladder import step22
from ladder.step23.main_loop import multiply_whole_words
from ladder.step23.operands import InterleavedB

STEP = step22.STEP.but(
    title="Agree on an order", operands=InterleavedB(), multiply=multiply_whole_words
).of_folder(__name__)
