"""The kernels that `quantize` and `linear` may ask for, to fill a cache ahead of time."""

from __future__ import annotations

import torch

from common.runtime.launch import Kernel
from common.runtime.targets import SM90, TARGETS, Target
from ladder import dispatch
from ladder.layer import choice, fp8, nvfp4, quantizing
from ladder.layer.checks import DTYPES
from ladder.layer.roles import kernel_of
from ladder.layer.running import KINDS


def kernels() -> list[tuple[Kernel, Target]]:
    return list(dict.fromkeys([*_of_quantize(), *_of_linear()]))


def _of_quantize() -> list[tuple[Kernel, Target]]:
    return [
        (job.kernel, target)
        for target in TARGETS
        for dtype in KINDS
        for job in quantizing.jobs(_sample(dtype), None, target)[0]
    ]


def _of_linear() -> list[tuple[Kernel, Target]]:
    tilings = (*choice.candidates(), *choice.candidates(fp8=True))
    kernels = [kernel_of(tiling.for_dtype(dtype).roles) for tiling in tilings for dtype in DTYPES]
    kernels += [fp8.rounding_kernel(KINDS[dtype]) for dtype in DTYPES]
    quantizers = [
        (job.kernel, target)
        for target in TARGETS
        for step in dispatch.steps_on(target)
        for job in nvfp4.quantize_for(step, _sample(step.dtype), None)[0]
    ]
    return [*((kernel, SM90) for kernel in kernels), *quantizers]


def _sample(dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(1, 16, dtype=dtype, device="meta")
