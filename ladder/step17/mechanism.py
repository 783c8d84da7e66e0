"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """A CTA takes over the tiles of CTAs that have not started."""
    return "clusterlaunchcontrol.try_cancel" in step.ptx
