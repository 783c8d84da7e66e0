"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import launches


def holds(step: Step) -> bool:
    """The weights are the kernel's A, so a few rows of activations set the MMA's width."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return len(gemm.args["a"].tensor) == 8192
