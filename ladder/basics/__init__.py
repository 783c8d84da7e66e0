"""The checkers of the puzzles in notebooks/basics. Each takes the reader's `launch` function."""

from ladder.basics.copies import check_launch, check_mbarrier, check_swizzle, check_tma, check_tmem
from ladder.basics.products import check_k_loop, check_mma, check_pair, check_ring, check_scales

__all__ = [
    "check_k_loop",
    "check_launch",
    "check_mbarrier",
    "check_mma",
    "check_pair",
    "check_ring",
    "check_scales",
    "check_swizzle",
    "check_tma",
    "check_tmem",
]
