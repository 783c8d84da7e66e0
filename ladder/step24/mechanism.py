"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import launches


def holds(step: Step) -> bool:
    """At 8192³, the pass before the GEMM expands less than half of B."""
    first, *_ = launches(step, (8192, 8192, 8192))
    return bool(first.kernel.name == "expand" and first.args["first_words"] * 8 < 8192 * 8192 / 2)
