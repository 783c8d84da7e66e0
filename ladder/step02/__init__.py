"""Fill every 128-byte line of a stage, and let two MMAs in eight straddle two stages."""

from common.runtime.targets import SM103
from ladder import step01
from ladder.step00.geometry import Geometry
from ladder.step02.main_loop import multiply_groups

STEP = step01.STEP.but(
    title="K=256 stages",
    targets=(SM103,),  # A K=64 MMA never straddles.
    geometry=Geometry(operand_k=256),
    multiply=multiply_groups,
).of_folder(__name__)
