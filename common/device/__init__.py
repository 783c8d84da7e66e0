"""Building blocks for kernels: thin, named wrappers around PTX, rings and tile schedules."""
