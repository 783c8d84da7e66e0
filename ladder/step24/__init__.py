"""Hide the pass: expand only what the first wave needs, and leave the rest to idle warps."""

from ladder import step23
from ladder.step24.operands import ExpandedJustInTime
from ladder.step24.producers import load_and_expand, load_once_expanded

STEP = step23.STEP.but(
    title="Hide the pass",
    operands=ExpandedJustInTime(),
    produce=load_and_expand,
    load_stage=load_once_expanded,
).of_folder(__name__)
