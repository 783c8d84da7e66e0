"""What every later step must keep of this one."""

from typing import Any

from common.runtime.operands import count_tiles
from ladder.step import Step
from ladder.step11.traffic import first_wave_panels


def holds(step: Step) -> bool:
    """At 32k, a wave of 188 tiles reads fewer than half as many panels."""
    roles: Any = step.roles
    tiles = count_tiles(32768, 32768, roles.geometry)
    return sum(first_wave_panels(roles.schedule, *tiles, 188)) < 188 / 2
