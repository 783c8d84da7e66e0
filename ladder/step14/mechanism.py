"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """No read of shared memory has a bank conflict."""
    return step.count(16, 16, 64)["excess_shared_wavefronts"] == 0
