"""What every later step must keep of this one."""

from typing import Any

from ladder.step import Step
from ladder.step00.accumulators import BAND


def holds(step: Step) -> bool:
    """The next tile may start while most of this one is still to be drained."""
    roles: Any = step.roles
    bands = roles.geometry.tile_n // BAND
    return bool(roles.accumulators.bands_before_release(roles.geometry) < bands / 2)
