"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """The drain watches the timer before at least six of its eight bands."""
    return step.ptx.count("nanosleep") >= 6 and "%globaltimer" in step.ptx
