"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """No MMA lies wholly past the end of K."""
    one, two = (step.count(16, 16, k)["mma_instructions"] for k in (96, 192))
    return two == 2 * one
