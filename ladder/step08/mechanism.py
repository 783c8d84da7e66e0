"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """A K of 128 is two short MMAs, with nothing wasted."""
    counters = step.count(16, 16, 128)
    return counters["mma_k"] == 64 * counters["mma_instructions"]
