"""A step in the form that the benchmark and the tuner time, with the L2 set aside for it."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Iterator

import torch

from common.bench import baselines
from common.bench.protocol import Arm, Work
from common.nvfp4.cases import Case
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime import gpu as runtime
from common.runtime.gpu import Gpu, checked, current_gpu
from common.runtime.operands import OUTPUT_COLUMNS
from common.sizes import Shape, round_up
from ladder.running import fusion
from ladder.step import Step

_refusers: set[Gpu] = set()


def step_arm(step: Step) -> Arm:
    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        c = baselines.shared_product(a, b)
        extra = fusion.examples(step.arguments, product_shape(a, b), a.device)
        return lambda: step(a, b, out=c, **extra)

    def check(case: Case, c: torch.Tensor) -> object:
        """A reference of the step's own holds for exact data, and a benchmark's is Gaussian."""
        return step.verify(on="gpu") if step.reference else case.check(c)

    def workspace(shape: Shape, copies: int) -> int:
        """At the most: a Hopper step may expand both operands, and C may need padded rows."""
        m, n, _ = shape
        padded = 2 * m * round_up(n, OUTPUT_COLUMNS) if n % OUTPUT_COLUMNS else 0
        return padded + baselines.expanded_bytes(shape) * ("expand" in step.kernels)

    return Arm(
        step.name,
        "step",
        bind,
        check,
        extra_bytes=workspace,
        while_timed=functools.partial(set_aside, step),
    )


def set_aside(step: Step, shape: Shape) -> contextlib.AbstractContextManager[None]:
    """Inside this, the L2 has the set-aside that the step's schedule wants for this shape."""
    gpu = current_gpu()
    if not gpu or not step.runs_on(gpu):
        return contextlib.nullcontext()
    schedule = getattr(step.for_shape(shape, gpu).roles, "schedule", None)
    return persisting_l2(gpu, getattr(schedule, "set_aside_mib", 0) << 20)


@contextlib.contextmanager
def persisting_l2(gpu: Gpu, size: int) -> Iterator[None]:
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
        runtime.enter_context(gpu.index)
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
