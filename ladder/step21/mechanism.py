"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import count_sass


def holds(step: Step) -> bool:
    """A pass decodes B once, and a pair of CTAs shares each copy of it."""
    return "expand" in step.kernels and count_sass(step, "UTMALDG.2D.MULTICAST") > 0
