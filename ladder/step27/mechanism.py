"""What every later step must keep of this one."""

from ladder.step import Step
from ladder.testing import count_sass, launches

GIVES_UP = {"step20": "Each warp multiplies by itself, with mma.sync and no wgmma."}


def holds(step: Step) -> bool:
    """The launch overlaps the one before it, and prefetches its weights meanwhile."""
    *_, gemm = launches(step, (16, 8192, 8192))
    return gemm.dependent and count_sass(step, "UTMAPF") > 0
