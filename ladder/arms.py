"""A step in the form that the benchmark and the tuner time."""

from __future__ import annotations

import contextlib
import functools

import torch

from common.bench import baselines
from common.bench.protocol import Arm, Work
from common.nvfp4.cases import Case
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime import persisting
from common.runtime.gpu import current_gpu
from common.runtime.operands import OUTPUT_COLUMNS
from common.sizes import Shape, round_up
from ladder.running import fusion
from ladder.step import Step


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
    return persisting.set_aside(gpu, getattr(schedule, "set_aside_mib", 0) << 20)
