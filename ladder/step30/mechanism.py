"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import launches

GIVES_UP = {
    "step09": "The pairs of a team may land apart, so they cannot claim one side's route together."
}


def holds(step: Step) -> bool:
    """At 8192³ the launch asks for clusters of 16 CTAs."""
    (gemm,) = launches(step, (8192, 8192, 8192))
    return gemm.preferred_cluster == 16
