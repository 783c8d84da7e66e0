"""Run a layer now. A kind of call is planned once, and later ones only patch its addresses."""

from __future__ import annotations

import contextlib
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import torch

from common.nvfp4.tensor import NVFP4Tensor, Repack
from common.runtime import torch_private
from common.runtime.gpu import Gpu
from common.runtime.operands import OUTPUT_COLUMNS
from common.runtime.replay import NotReplayableError, Replay
from common.runtime.targets import SM90
from common.sizes import round_up
from ladder import dispatch
from ladder.layer import checks, nvfp4, running
from ladder.layer.packing import PackedWeight
from ladder.layer.running import Job
from ladder.running import execution, plans

_FAST = execution.Options(races=False)


class _Plan(NamedTuple):
    replay: Replay
    like_y: torch.Tensor
    """The padded result's shape, type and device, over one value of memory."""
    layouts: tuple[Repack, ...] = ()
    offsets: tuple[tuple[int, int], ...] = ()
    """How many bytes into y and into x each launch after the first begins."""


_kept: dict[Hashable, _Plan] = plans.kept  # type: ignore[assignment]
"""Beside `gemm`'s plans, so that tuning drops both."""


def packed_linear(
    x: torch.Tensor, weight: PackedWeight, bias: torch.Tensor | None, fp8: bool
) -> torch.Tensor:
    """With 16-bit or FP8 activations. The operands have been checked."""
    x, n = running.dense(x), weight.exponents.shape[0]
    bias = None if bias is None else bias.contiguous()
    tensors = [x, *weight[:3]] if bias is None else [x, *weight[:3], bias]
    key = (x.shape, x.dtype, x.get_device(), n, bias is None, fp8)
    if plan := _kept.get(key):
        return _repeat(plan, tensors, n)

    gpu = checks.gpu_for(x.device, "fp8" if fp8 else None)
    if not x.numel() or not n:
        return _empty_sum(x, n, bias)
    from ladder.layer import choice  # It imports steps, which `import ladder` must not depend on.

    y, rows = _result_for(x, n), x.view(-1, weight.k)
    sm_count = (gpu or SM90).sm_count
    shape, c = (len(rows), n, weight.k), y.view(len(rows), -1)
    parts = choice.best_parts(shape, sm_count, fp8)
    jobs = [
        job
        for tiling, tokens in parts
        for job in tiling.jobs(rows[tokens], weight, bias, c[tokens], sm_count)
    ]
    if gpu:
        running.launch(jobs, gpu)
        _keep(key, jobs, gpu, y, tensors, tails=[(c[at], rows[at]) for _, at in parts[1:]])
    else:
        parts[0].tiling.check_emulation_size(shape)
        running.emulate_jobs(jobs, SM90, _FAST)
    return _trimmed(y, n)


def nvfp4_linear(
    x: torch.Tensor, weight: NVFP4Tensor, bias: torch.Tensor | None, scale: torch.Tensor | None
) -> torch.Tensor:
    """The steps have no bias in their epilogues, so it is added to the rounded product."""
    y = _nvfp4_product(running.dense(x), weight, scale)
    return y if bias is None else y.add_(bias)


def _nvfp4_product(
    x: torch.Tensor, weight: NVFP4Tensor, scale: torch.Tensor | None
) -> torch.Tensor:
    codes, key = weight.codes, None
    n, given = codes.shape[0], [] if scale is None else [scale]
    # As for `gemm`: a captured launch may need memory of its own, and so may each stream's.
    if x.is_cuda and not torch.cuda.is_current_stream_capturing():
        stream = torch_private.raw_stream(x.get_device())
        key = (x.shape, x.dtype, plans.layout(codes), scale is None, stream)
    if plan := _kept.get(key):
        return _repeat(plan, [x, *given, *_of_weight(weight, plan.layouts)], n)

    gpu = checks.gpu_for(x.device, "nvfp4")
    if not x.numel() or not n:
        return _empty_sum(x, n, None)
    y, rows = _result_for(x, n), x.view(-1, x.shape[-1])
    shape, c = (len(rows), n, x.shape[-1]), y.view(len(rows), -1)
    step = dispatch.best_step(shape, gpu).variant(gpu.target if gpu else None, x.dtype)
    first, a = nvfp4.quantize_for(step, rows, scale)
    if not gpu:
        execution.check_emulation_size(step, shape, _FAST)
        running.emulate_jobs(first, step.targets[0], _FAST)
        execution.run(step, a, weight, c, _FAST)
        return _trimmed(y, n)

    running.launch(first, gpu)
    execution.run(step, a, weight, c, _FAST)
    if key:
        watched = plans.Watched(weight)
        jobs, again = (nvfp4.gemm_jobs(step, a, watched, c, gpu.sm_count) for _ in range(2))
        tensors = [x, *given, *_of_weight(weight, watched.asked)]
        own = [*tensors, *(tensor for job in first for tensor in job.launch.scratch)]
        constants = plans.constants([j.launch for j in jobs], [j.launch for j in again], [c, *own])
        _keep(key, first + jobs, gpu, y, tensors, constants, watched.asked)
    return _trimmed(y, n)


def _of_weight(weight: NVFP4Tensor, layouts: Sequence[Repack]) -> list[torch.Tensor]:
    return [weight.codes, weight.tensor_scale, *map(weight.repacked_scales, layouts)]


def _keep(
    key: Hashable,
    jobs: list[Job],
    gpu: Gpu,
    y: torch.Tensor,
    tensors: list[torch.Tensor],
    constants: Sequence[torch.Tensor] = (),
    layouts: tuple[Repack, ...] = (),
    tails: Sequence[tuple[torch.Tensor, torch.Tensor]] = (),
) -> None:
    """`tensors` starts with x. `tails` has the rows of y and of x that later launches take."""
    scratch = [tensor for job in jobs for tensor in job.launch.scratch]
    y_at, x_at = y.data_ptr(), tensors[0].data_ptr()
    offsets = tuple((c.data_ptr() - y_at, rows.data_ptr() - x_at) for c, rows in tails)
    moving = [y, *tensors, *(view for tail in tails for view in tail)]
    with contextlib.suppress(NotReplayableError):
        replay = Replay(running.encode(jobs, gpu), moving, scratch, constants)
        plans.make_room()
        _kept[key] = _Plan(replay, y.new_empty(()).expand(y.shape), layouts, offsets)


def _repeat(plan: _Plan, tensors: list[torch.Tensor], n: int) -> torch.Tensor:
    y = torch.empty_like(plan.like_y, memory_format=torch.contiguous_format)
    addresses = [y.data_ptr(), *map(torch.Tensor.data_ptr, tensors)]
    for into_y, into_x in plan.offsets:
        addresses += addresses[0] + into_y, addresses[1] + into_x
    plan.replay(addresses)
    return _trimmed(y, n)


def _result_for(x: torch.Tensor, n: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], round_up(n, OUTPUT_COLUMNS)))


def _trimmed(y: torch.Tensor, n: int) -> torch.Tensor:
    return y[..., :n].clone(memory_format=torch.contiguous_format) if n % OUTPUT_COLUMNS else y


def _empty_sum(x: torch.Tensor, n: int, bias: torch.Tensor | None) -> torch.Tensor:
    y = x.new_zeros((*x.shape[:-1], n))
    return y if bias is None else y.add_(bias)
