"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import sass_opcodes


def holds(step: Step) -> bool:
    """B's scales are loaded once for both CTAs of a pair."""
    return any(name.startswith("UTMALDG") and "MULTICAST" in name for name in sass_opcodes(step))
