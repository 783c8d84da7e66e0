"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """A's codes and its scales are loaded with a policy, and one policy is evict_last."""
    return step.ptx.count(".L2::cache_hint") == 2 and "L2::evict_last" in step.ptx
