"""Allocate GPU memory that outlives a call, outside the pool of torch.compile's CUDA graphs."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import torch


def outside_graph_pools(make: Callable[[], torch.Tensor]) -> torch.Tensor:
    """Call `make`, in a thread of its own if torch.compile may be using CUDA graphs.

    Its mode "reduce-overhead" sends all that its thread allocates to the graphs' pool, even while
    it only warms up, and raises if any of that stays alive.
    """
    if "torch._inductor.cudagraph_trees" not in sys.modules:
        return make()
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()
