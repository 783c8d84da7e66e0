"""The Hopper kernels and shapes that the model is judged on, and how they are measured."""

from __future__ import annotations

from collections.abc import Iterator

import torch

from common.bench.protocol import QUICK, time_arms
from common.bench.records import Record, Result
from common.nvfp4.cases import gaussian_case
from common.runtime.gpu import Gpu
from common.schedule import RowMajor
from common.sizes import Shape
from ladder import step20, step21, step22, step23, step24, step25, step26, step27
from ladder.benchmark import timing
from ladder.step import Step
from ladder.tuning.space import resized


def _changed(step: Step, **sizes: int) -> Step:
    changes = " ".join(f"{name}={size}" for name, size in sizes.items())
    return resized(step, **sizes).but(name=f"{step.name} {changes}")


_FOR_LARGE = (
    *(module.STEP for module in (step20, step21, step22, step23, step24, step25)),
    _changed(step20.STEP, stages=2, decoded_stages=2),
    _changed(step21.STEP, stages=2),
    _changed(step21.STEP, stages=3),
    _changed(step21.STEP, tile_m=128, tile_n=128, cluster=1, stages=6),
    _changed(step21.STEP, tile_m=128, tile_n=64, cluster=1, stages=8, store_stages=1),
    step21.STEP.but(name="step21 row-major", schedule=RowMajor()),
    _changed(step23.STEP, stages=2),
    _changed(step23.STEP, stages=3),
    _changed(step25.STEP, tile_n=192, stages=6),
    _changed(step25.STEP, tile_n=128, stages=8),
)
_FOR_THIN = (
    step26.STEP,
    _changed(step26.STEP, stages=2),
    _changed(step26.STEP, tile_n=64, stages=8),
    step27.STEP,
    _changed(step27.STEP, stages=8),
    _changed(step27.STEP, tile_n=32),
    _changed(step27.STEP, tile_m=32),
)
STEPS = {step.name: step for step in (*_FOR_LARGE, *_FOR_THIN)}

_LARGE: tuple[Shape, ...] = (
    (1024, 1024, 1024),
    (2048, 2048, 2048),
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (8192, 8192, 512),
    (512, 8192, 8192),
    (2304, 14336, 4096),
    (3072, 3072, 12288),
)
_THIN: tuple[Shape, ...] = (
    (1, 4096, 4096),
    (16, 8192, 8192),
    (16, 28672, 8192),
    (32, 4096, 14336),
    (64, 14336, 4096),
    (128, 8192, 8192),
    (256, 4096, 4096),
    (2048, 2048, 2048),
)

PROFILED: tuple[tuple[str, Shape], ...] = (
    ("step23", (4096, 4096, 4096)),
    ("step21 stages=2", (4096, 4096, 4096)),
    ("step21 row-major", (8192, 8192, 8192)),
    ("step21 tile_m=128 tile_n=64 cluster=1 stages=8 store_stages=1", (4096, 4096, 4096)),
    ("step21 tile_m=128 tile_n=128 cluster=1 stages=6", (4096, 4096, 4096)),
    ("step20", (4096, 4096, 4096)),
    ("step26", (2048, 2048, 2048)),
    ("step27", (2048, 2048, 2048)),
    ("step27", (16, 28672, 8192)),
)
CACHED: tuple[tuple[str, Shape], ...] = (
    *(("step23", (side, side, side)) for side in (8192, 12288, 16384)),
    ("step23", (16384, 16384, 4096)),
    ("step23", (16384, 16384, 8192)),
    ("step23", (8192, 8192, 16384)),
    ("step23", (8192, 8192, 32768)),
    ("step23", (4096, 4096, 32768)),
    *(("step21", (side, side, side)) for side in (8192, 12288, 16384)),
    *(("step20", (side, side, side)) for side in (8192, 16384)),
    ("step20", (1024, 32768, 16384)),
)
"""Launches whose traffic checks the model of the L2."""


def time_all(gpu: Gpu) -> Iterator[Record]:
    """Verify and time every trial. The record is yielded as it grows."""
    record = timing.new_record(gpu, QUICK, None)
    for steps, shapes in ((_FOR_THIN, _THIN), (_FOR_LARGE, _LARGE)):
        arms = [timing.step_arm(step) for step in steps]
        for shape in shapes:
            case = gaussian_case(*shape, 0, gpu.device, None)
            times, sets, launches = time_arms(arms, case, QUICK, gpu.l2_bytes)
            for name, rounds in times.items():
                rounded = tuple(round(time, 2) for time in rounds)
                record.results.append(Result(name, "step", shape, rounded, sets, launches))
            yield record


def launch_all(group: str) -> None:
    for name, shape in globals()[group]:
        case = gaussian_case(*shape, device="cuda")
        STEPS[name](case.a, case.b)
    torch.cuda.synchronize()
