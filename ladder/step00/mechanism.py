"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import count_sass


def holds(step: Step) -> bool:
    """B's scales are loaded once for both CTAs of a pair."""
    return count_sass(step, "UTMALDG.4D.MULTICAST") > 0
