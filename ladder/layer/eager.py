"""Run a layer now. A kind of call is planned once, and later ones only patch its addresses."""

from __future__ import annotations

from typing import Any

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.scale_layout import Layout
from common.nvfp4.tensor import NVFP4Tensor, Repack
from common.runtime import replay
from common.runtime.launch import Plan
from common.runtime.operands import OUTPUT_COLUMNS
from common.runtime.targets import SM90
from common.sizes import round_up
from ladder import dispatch
from ladder.layer import checks, quantizer
from ladder.layer.packing import PackedWeight
from ladder.running import execution
from ladder.step import Step

_FAST = execution.Options(races=False)


def packed_linear(
    x: torch.Tensor,
    weight: PackedWeight,
    bias: torch.Tensor | None,
    fp8: bool,
    portable: bool = False,
) -> torch.Tensor:
    """The layer with 16-bit or FP8 activations. The operands have been checked."""
    panels, exponents, tensor_scale, _ = weight
    x, n = dense(x), exponents.numel()
    inputs: tuple[torch.Tensor, ...] = (x, panels, exponents, tensor_scale)
    if bias is not None:
        bias = bias.contiguous()
        inputs += (bias,)
    key = (x.shape, x.dtype, n, bias is None, fp8, portable)
    if kept := replay.find(key, x.get_device()):
        return _trimmed(kept(inputs), n)

    gpu = checks.gpu_for(x.device, "fp8" if fp8 else None)
    if not x.numel() or not n:
        return _empty_sum(x, n, bias)
    # These import steps, which `import ladder` must not depend on.
    from ladder.layer import choice, portable_tilings

    y, rows = _result_for(x, n), x.view(-1, weight.k)
    sm_count = (gpu or SM90).sm_count
    shape, c = (len(rows), n, weight.k), y.view(len(rows), -1)
    target = (gpu and gpu.architecture) or SM90
    if portable or target != SM90 or (not fp8 and choice.is_for_portable(shape, sm_count)):
        tiling: Any = portable_tilings.best_tiling(shape, sm_count, target)
    else:
        tiling = choice.best_tiling(shape, sm_count, fp8, choice.room_of(gpu) if gpu else None)
    if not gpu:
        tiling.check_emulation_size(shape, _FAST)
    launches = tiling.packed_launches(rows, weight, bias, c, sm_count)
    plan = Plan("ladder.linear", target, x.device, launches, inputs, y, shape[0] * n * weight.k)
    execution.run(plan, _FAST)
    replay.keep(key, plan)
    return _trimmed(y, n)


def nvfp4_linear(
    x: torch.Tensor, weight: NVFP4Tensor, bias: torch.Tensor | None, scale: torch.Tensor | None
) -> torch.Tensor:
    """The layer with NVFP4 activations. Steps have no bias, so it joins the rounded product."""
    y = _nvfp4_product(dense(x), weight, scale)
    return y if bias is None else y.add_(bias)


def quantize_for(
    step: Step, x: torch.Tensor, input_scale: torch.Tensor | None
) -> tuple[Plan, NVFP4Tensor]:
    """The quantiser's plan and its result, with the scales in the layout that `step` reads."""
    plan, made = quantizer.plan(x, input_scale, step.targets[0], step.roles.a_layout)
    return plan, _Fresh(made, step.roles.a_layout)


def dense(x: torch.Tensor) -> torch.Tensor:
    """x or a copy that is contiguous and at a multiple of 16 bytes, as TMA and wide loads need."""
    if x.is_contiguous() and x.data_ptr() % 16 == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


class _Fresh(NVFP4Tensor):
    """What the quantiser will have written by the time that the GEMM runs."""

    def __init__(self, made: quantizer.Quantized, layout: Layout) -> None:
        self._codes, self._scales, self._tensor_scale = made.codes, made.scales, made.tensor_scale
        self._layouts, self._ready = {}, {layout.repack: made.laid_out}

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        return self._ready[repack] if repack in self._ready else repack(self._scales)


def _nvfp4_product(
    x: torch.Tensor, weight: NVFP4Tensor, scale: torch.Tensor | None
) -> torch.Tensor:
    layout, given = replay.layout(weight.memory()[0]), () if scale is None else (scale,)
    n, key = layout[0][0], (x.shape, x.dtype, layout, scale is None)
    if kept := replay.find(key, x.get_device()):
        return _trimmed(kept((x, *given, weight)), n)

    gpu = checks.gpu_for(x.device, "nvfp4")
    if not x.numel() or not n:
        return _empty_sum(x, n, None)
    y, rows = _result_for(x, n), x.view(-1, x.shape[-1])
    shape, c = (len(rows), n, x.shape[-1]), y.view(len(rows), -1)
    step = dispatch.best_step(shape, gpu).variant(gpu.target if gpu else None, x.dtype)
    if not gpu:
        step.check_emulation_size(shape, _FAST)
    first, a = quantize_for(step, rows, scale)
    execution.run(first, _FAST)  # Before the GEMM is planned, which may copy an odd-sized `a`.
    gemm, _ = step.run(a, b := replay.Operand(weight), c, _FAST)
    launches = [*first.launches, *gemm.launches]
    replay.keep(key, Plan("ladder.linear", gemm.target, x.device, launches, (x, *given, b), y))
    return _trimmed(y, n)


def _result_for(x: torch.Tensor, n: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], round_up(n, OUTPUT_COLUMNS)))


def _trimmed(y: torch.Tensor, n: int) -> torch.Tensor:
    return y[..., :n].clone(memory_format=torch.contiguous_format) if n % OUTPUT_COLUMNS else y


def _empty_sum(x: torch.Tensor, n: int, bias: torch.Tensor | None) -> torch.Tensor:
    y = x.new_zeros((*x.shape[:-1], n))
    return y if bias is None else y.add_(bias)
