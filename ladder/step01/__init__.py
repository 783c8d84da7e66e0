"""Choose the single lane by %laneid, so that ptxas can see that only one is running."""

from __future__ import annotations

from common.device import dsl, thread
from ladder import step00


def lane_zero() -> dsl.Boolean:
    """Choose the same lane as before, in a form that ptxas recognises."""
    return thread.lane() == 0


STEP = step00.STEP.but(title="Read %laneid", one_lane=lane_zero).of_folder(__name__)
