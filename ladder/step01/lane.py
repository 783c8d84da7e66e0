"""How the loaders, the MMA warp and the drain choose one lane."""

from __future__ import annotations

from common.device import dsl, thread


def lane_zero() -> dsl.Boolean:
    """The same lane as before, in a form that ptxas recognises."""
    return thread.lane() == 0
