"""All that measures a step or the layer: benchmarks, reports, and our records from Hopper."""

from ladder.benchmark.timing import DEFAULT_SHAPES, SWEEP, bench, new_record, timeable

__all__ = ["DEFAULT_SHAPES", "SWEEP", "bench", "new_record", "timeable"]
