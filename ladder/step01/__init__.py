"""Choose the single lane by %laneid, so that ptxas can see that only one is running."""

from ladder import step00
from ladder.step01.lane import lane_zero

STEP = step00.STEP.but(title="Read %laneid", one_lane=lane_zero).of_folder(__name__)
