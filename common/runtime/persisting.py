"""The part of the L2 that is set aside for lines loaded with `evict_last`."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Iterator

import torch

from common.runtime import gpu as runtime
from common.runtime.gpu import Gpu, checked

_refusers: set[Gpu] = set()


@contextlib.contextmanager
def set_aside(gpu: Gpu, size: int) -> Iterator[None]:
    """Set `size` bytes aside for the launches inside, wait for them, and put the limit back.

    The limit belongs to the whole process, and other kernels would lose that much cache. That is
    why no launch changes it unasked. A GPU that refuses goes on without, and warns once.
    """
    if not size or gpu in _refusers:
        yield
        return
    cuda = runtime.driver()
    limit = cuda.CUlimit.CU_LIMIT_PERSISTING_L2_CACHE_SIZE
    with torch.cuda.device(gpu.index):
        runtime.current_stream(gpu.index)
        status, before = cuda.cuCtxGetLimit(limit)
        status = status or cuda.cuCtxSetLimit(limit, size)[0]
    if status:
        _refusers.add(gpu)
        warnings.warn(
            f"{gpu} refuses to set {size >> 20} MiB of its L2 aside ({status.name}), so the "
            "kernels run without that. The result is the same",
            stacklevel=3,
        )
        yield
        return
    try:
        yield
    finally:
        with torch.cuda.device(gpu.index):
            torch.cuda.synchronize()
            # Or the lines would keep their rank, at the cost of whatever runs next.
            checked(cuda.cuCtxResetPersistingL2Cache())
            checked(cuda.cuCtxSetLimit(limit, before))
