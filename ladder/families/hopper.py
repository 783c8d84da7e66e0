"""The Hopper ladder. With no FP4 tensor cores, its rival expands both operands for cuBLAS."""

from __future__ import annotations

from typing import Any

import torch

from common.bench import baselines
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime import gpu as runtime
from common.runtime.targets import SM90, Target
from common.sizes import Shape
from ladder.families.family import Family
from ladder.step import Step


def expand(a: NVFP4Tensor, b: NVFP4Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The baseline gets step21's own decoding pass, so neither side has a better one."""
    from ladder.step21 import STEP

    roles: Any = STEP.roles
    launch, (a_values, b_values) = roles.operands.expansion(a, b)
    runtime.run(launch, runtime.gpu_at(a.device.index))
    return a_values, b_values


def _best_step(shape: Shape, gpu: runtime.Gpu) -> Step:
    from ladder.families import hopper_choice

    return hopper_choice.best_step(shape, gpu.sm_count)


def _candidates(target: Target) -> list[Step]:
    from ladder.families import hopper_choice

    return [candidate.step for candidate in hopper_choice.CANDIDATES]


HOPPER = Family(
    "Hopper",
    (SM90,),
    _best_step,
    _candidates,
    baselines=lambda: baselines.hopper_arms(expand),
    tensor_scale=None,
    check_shape=lambda shape: None,
    thin_shapes=((16, 8192, 8192), (128, 8192, 8192)),
    usual_shape=(4096, 4096, 4096),
    suited_shapes={
        "step25": (512, 4096, 4096),
        "step26": (128, 8192, 8192),
        "step27": (16, 8192, 8192),
    },
)
