"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.step15.waves import count_waves


def holds(step: Step) -> bool:
    """At 2k, the tiles fit in one wave of 188 SMs."""
    return count_waves(2048, 2048, step.roles.geometry, 188) == 1
