"""What every later step must keep of this one."""

from ladder.step import Step


def holds(step: Step) -> bool:
    """ptxas knows the exact size of a CTA."""
    return ".reqntid" in step.ptx
