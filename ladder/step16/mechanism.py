"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.tuning.tuned_step import TunedStep


def holds(step: Step) -> bool:
    """The setting depends on the shape."""
    if not isinstance(step, TunedStep):
        return False
    return step.for_shape((4096,) * 3).roles != step.for_shape((32768,) * 3).roles
