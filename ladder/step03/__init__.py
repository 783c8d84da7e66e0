"""Start the next tile in a second accumulator, which shares 36 columns with the first."""

from ladder import step00, step02
from ladder.step03.accumulators import TwoAccumulators

STEP = step02.STEP.but(
    title="Two accumulators", targets=step00.STEP.targets, accumulators=TwoAccumulators()
).of_folder(__name__)
