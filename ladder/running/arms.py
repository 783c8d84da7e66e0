"""A step in the form that the benchmark and the tuner time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from common.bench import baselines
from common.bench.protocol import Arm, Work
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.operands import OUTPUT_COLUMNS
from common.sizes import Shape, round_up

if TYPE_CHECKING:
    from ladder.step import Step


def step_arm(step: Step) -> Arm:
    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        c = baselines.shared_product(a, b)
        return lambda: step(a, b, out=c)

    def workspace(shape: Shape, copies: int) -> int:
        """At the most: a Hopper step may expand both operands, and C may need padded rows."""
        m, n, _ = shape
        padded = 2 * m * round_up(n, OUTPUT_COLUMNS) if n % OUTPUT_COLUMNS else 0
        return padded + baselines.expanded_bytes(shape) * ("expand" in step.kernels)

    return Arm(step.name, "step", bind, extra_bytes=workspace)
