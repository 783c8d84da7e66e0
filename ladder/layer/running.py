"""Run a layer's launches: on the GPU for CUDA tensors, and else in the emulator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from common.emulator import Counters, emulate
from common.runtime import cache, gpu
from common.runtime.launch import Kernel, Launch
from common.runtime.targets import SM90, Target
from common.runtime.toolchain import Build
from ladder.running.execution import Options

KINDS = {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32"}
"""The types that kernels read, and their names in PTX."""
_INSTRUCTION_BUDGET = 10**9


class Job(NamedTuple):
    kernel: Kernel
    launch: Launch


@functools.cache
def build(kernel: Kernel, target: Target = SM90) -> Build:
    return cache.build(kernel, target)


def encode(jobs: Sequence[Job], device: gpu.Gpu) -> list[gpu.Call]:
    assert device.target
    return [
        gpu.encode(kernel, build(kernel, device.target), launch, device) for kernel, launch in jobs
    ]


def launch(jobs: Sequence[Job], device: gpu.Gpu) -> None:
    assert device.target
    for job in jobs:
        gpu.run(job.kernel, build(job.kernel, device.target), job.launch, device)


def emulate_jobs(jobs: Sequence[Job], target: Target, options: Options) -> Counters:
    counters = Counters()
    for kernel, launch in jobs:
        for tensor in launch.scratch:
            tensor.view(-1).view(torch.uint8).fill_(0xFF)  # NaNs, so that a missing write shows.
        counters += emulate(
            build(kernel, target).ptx,
            **kernel.bind(launch),
            seed=options.seed,
            sm_count=max(options.sm_count or target.sm_count, launch.cluster or kernel.cluster),
            races=options.races,
            strict=options.strict,
            trace=options.trace,
            budget=_INSTRUCTION_BUDGET,
        )
    return counters


def dense(x: torch.Tensor) -> torch.Tensor:
    """Contiguous, and at a multiple of 16 bytes, as TMA and wide loads need."""
    if x.is_contiguous() and x.data_ptr() % 16 == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)
