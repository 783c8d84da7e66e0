"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import launches

GIVES_UP = {
    "step21": "A pass would be a second launch, for a handful of rows.",
    "step22": "A narrow tile has no use for the widest MMA.",
    "step23": "With no pass, nothing can reorder B beforehand.",
    "step24": "There is no pass to hide.",
}


def holds(step: Step) -> bool:
    """With 16 rows, nine SMs in ten have work."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return gemm.ctas >= 0.9 * step.targets[0].sm_count
