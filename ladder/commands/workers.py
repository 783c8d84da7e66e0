"""Independent jobs, spread over the cores. Compiling and emulating each hold Python's lock."""

from __future__ import annotations

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_MOST_WORKERS = 8
"""Each takes about a gigabyte."""
_JOBS_A_WORKER = 3
"""A worker takes seconds to import torch and the compiler, so it must have this many to do."""


def in_parallel(work: Callable[[Job], Result], jobs: Sequence[Job]) -> Iterator[Result]:
    """As `map`. The jobs and `work` must be picklable."""
    workers = min(os.cpu_count() or 1, _MOST_WORKERS, len(jobs) // _JOBS_A_WORKER)
    if workers < 2:
        yield from map(work, jobs)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _start)
    try:
        yield from pool.map(work, jobs)
    finally:
        pool.shutdown(cancel_futures=True)


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The command reports an interruption, once.
    torch.set_num_threads(1)
