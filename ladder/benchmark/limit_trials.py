"""The Hopper kernels and shapes that the model of limits is judged on, and their measurement."""

from __future__ import annotations

import statistics
from typing import Any

import torch

from common.bench import nsight
from common.bench.protocol import QUICK, time_arms
from common.limits import model
from common.nvfp4.cases import gaussian_case
from common.runtime.gpu import Gpu
from common.schedule import RowMajor
from common.sizes import Shape
from ladder import step20, step21, step22, step23, step24, step25, step26, step27
from ladder.arms import step_arm
from ladder.benchmark import timing
from ladder.benchmark.judgement import FITTED, FRESH, HELD_OUT
from ladder.step import Step
from ladder.tuning.space import resized


def _changed(step: Step, **sizes: int) -> Step:
    """Named for its tile if that changes, and else for its ring."""
    changed = resized(step, **sizes)
    is_tile = sizes.keys() & {"tile_m", "tile_n"}
    return changed.but(name=changed.name if is_tile else f"{step.name} stages={sizes['stages']}")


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

_FRESH_LARGE: tuple[Shape, ...] = (
    (1536, 6144, 2048),
    (6144, 6144, 6144),
    (4096, 11008, 1024),
    (768, 5120, 13824),
)
_FRESH_THIN: tuple[Shape, ...] = (
    (8, 6144, 6144),
    (24, 16384, 5120),
    (96, 5120, 13824),
    (512, 2048, 8192),
)
"""These were first timed after the model's formulas were settled."""

_GRIDS = ((_FOR_THIN, _THIN, _FRESH_THIN), (_FOR_LARGE, _LARGE, _FRESH_LARGE))

_FOR_BINDING: tuple[tuple[str, Shape], ...] = (
    ("step23", (4096, 4096, 4096)),
    ("step20", (4096, 4096, 4096)),
    ("step21 stages=2", (4096, 4096, 4096)),
    ("step21 row-major", (8192, 8192, 8192)),
    ("step21 128×64", (4096, 4096, 4096)),
    ("step21 128×128", (4096, 4096, 4096)),
    ("step26", (2048, 2048, 2048)),
    ("step27", (2048, 2048, 2048)),
    ("step27", (16, 28672, 8192)),
)
_FOR_TRAFFIC: tuple[tuple[str, Shape], ...] = (
    *(("step23", (side, side, side)) for side in (8192, 12288, 16384)),
    ("step23", (16384, 16384, 4096)),
    ("step23", (8192, 8192, 32768)),
    *(("step21", (side, side, side)) for side in (8192, 12288, 16384)),
    *(("step20", (side, side, side)) for side in (8192, 16384)),
)
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
METRICS = {
    f"sm__pipe_tensor_cycles_active{_OF_PEAK}": model.TENSOR,
    f"sm__issue_active{_OF_PEAK}": model.ISSUE,
    f"l1tex__data_pipe_lsu_wavefronts{_OF_PEAK}": model.SHARED,
    f"lts__lts2xbar_cycles_active{_OF_PEAK}": model.L2,
    f"gpu__dram_throughput{_OF_PEAK}": model.DRAM,
    "smsp__average_warps_issue_stalled_long_scoreboard_per_issue_active.ratio": "long_scoreboard",
    "dram__bytes_read.sum": "dram_read_bytes",
    "lts__t_sector_hit_rate.pct": "l2_hit_rate",
}


def measure(gpu: Gpu) -> dict[str, Any]:
    """Verify and time every trial, and profile a few."""
    timings = []
    for steps, shapes, fresh in _GRIDS:
        arms = [step_arm(step) for step in steps]
        for column, shape in enumerate((*shapes, *fresh)):
            case = gaussian_case(*shape, device=gpu.device)
            times = time_arms(arms, case, QUICK, gpu.l2_bytes).microseconds
            for row, (name, rounds) in enumerate(times.items()):
                # A chequerboard, so that each half has every kernel and every shape.
                group = FRESH if shape in fresh else (FITTED, HELD_OUT)[(row + column) % 2]
                median = round(statistics.median(rounds), 2)
                timings.append({"step": name, "shape": shape, "group": group, "us": median})

    launches = [("binding", each) for each in _FOR_BINDING]
    launches += [("traffic", each) for each in _FOR_TRAFFIC]
    profiles = [
        {"step": name, "shape": shape, "group": group, **metrics}
        for (group, (name, shape)), metrics in zip(
            launches, nsight.profile(launch_all, METRICS), strict=True
        )
    ]
    record = timing.new_record(gpu, QUICK, None)
    header = {name: getattr(record, name) for name in ("created", "gpu", "versions", "protocol")}
    return {**header, "timings": timings, "profiles": profiles}


def launch_all() -> None:
    for name, shape in (*_FOR_BINDING, *_FOR_TRAFFIC):
        case = gaussian_case(*shape, device="cuda")
        STEPS[name](case.a, case.b)
    torch.cuda.synchronize()
