"""Time steps beside cuBLAS: in one run, or as a report with a process for each step."""

from ladder.benchmark.timing import DEFAULT_SHAPES, SWEEP, bench, new_record, step_arm, timeable
from ladder.families.hopper import expand

__all__ = ["DEFAULT_SHAPES", "SWEEP", "bench", "expand", "new_record", "step_arm", "timeable"]
