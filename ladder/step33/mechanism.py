"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.step33.order import before_the_cluster_barrier, before_the_release


def holds(step: Step) -> bool:
    """Operands are prefetched during set-up, and nothing is stored before the release."""
    return before_the_cluster_barrier(step)["UTMAPF"] > 0 and not before_the_release(step)["STG"]
