"""`ladder.gemm`: the best step for a GPU and a shape, at little cost to the host."""

from __future__ import annotations

from typing import Any

import torch

from common.limits import rates
from common.nvfp4.tensor import NVFP4Tensor, product_shape
from common.runtime import gpu as runtime
from common.runtime import replay, torch_private
from common.runtime.gpu import Gpu
from common.runtime.targets import TARGETS, Target, UnsupportedGPUError
from common.sizes import Shape
from ladder import catalog, families
from ladder.running import outputs
from ladder.running.verification import checked_shape
from ladder.step import OUTPUTS, Step


def gemm(
    a: NVFP4Tensor,
    b: NVFP4Tensor,
    *,
    out: torch.Tensor | None = None,
    dtype: torch.dtype = torch.float16,
) -> torch.Tensor:
    """`a @ b.T` in FP16 or BF16, by the best step for the operands' GPU and for the shape.

    It runs on torch's current stream, and may be captured in a CUDA graph or compiled. CPU tensors
    go to the emulator. `out` must have the type `dtype`.
    """
    if torch_private.is_traced():
        return _gemm_in_a_graph(a, b, out, dtype)
    return _gemm_now(a, b, out, dtype)


def _gemm_now(
    a: NVFP4Tensor, b: NVFP4Tensor, out: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    key = None
    if isinstance(a, NVFP4Tensor) and isinstance(b, NVFP4Tensor):
        codes = a.memory()[0]
        key = (replay.layout(codes), replay.layout(b.memory()[0]), a is b, dtype)
        kept = replay.find(key, codes.get_device())
        if kept and (out is None or _suits(out, kept, a)):
            if out is not None:
                outputs.claim(out, a, b)
            return kept((a,) if a is b else (a, b), out)

    shape = product_shape(a, b)
    gpu = runtime.gpu_at(a.device.index) if a.device.type == "cuda" else None
    step = best_step(shape, gpu).variant(gpu.target if gpu else None, dtype)
    if isinstance(out, torch.Tensor) and out.dtype in OUTPUTS and out.dtype != dtype:
        raise TypeError(
            f"out is {out.dtype} and dtype is {dtype}. To fill it, pass dtype=out.dtype"
        )
    left = replay.Operand(a)
    c, plan = step.multiply(left, left if a is b else replay.Operand(b), out, races=False)
    if plan.launches and plan.output is c:  # The kernels are all that it took.
        replay.keep(key, plan)
    return c


def _suits(out: object, kept: replay.Replay, a: NVFP4Tensor) -> bool:
    return (
        isinstance(out, torch.Tensor)
        and (out.shape, out.dtype, out.device) == (kept.shape, kept.dtype, a.device)
        and outputs.is_direct(out)
    )


def _gemm_in_a_graph(
    a: NVFP4Tensor, b: NVFP4Tensor, out: torch.Tensor | None, dtype: torch.dtype
) -> torch.Tensor:
    m, n, _ = product_shape(a, b)
    if out is not None and (out.shape, out.dtype, out.device) != ((m, n), dtype, a.device):
        raise ValueError(f"out must be a {dtype} tensor of shape {[m, n]} on {a.device}")
    c: torch.Tensor = gemm_operator(*a.parts(), *b.parts(), dtype)
    return c if out is None else out.copy_(c)


@torch.library.custom_op("ladder::gemm", mutates_args=())
def gemm_operator(
    a_codes: torch.Tensor,
    a_scales: torch.Tensor,
    a_tensor_scale: torch.Tensor,
    b_codes: torch.Tensor,
    b_scales: torch.Tensor,
    b_tensor_scale: torch.Tensor,
    dtype: torch.dtype,
) -> torch.Tensor:
    """Each operand is given as its `parts()`."""
    a = NVFP4Tensor.of_parts(a_codes, a_scales, a_tensor_scale)
    return _gemm_now(a, NVFP4Tensor.of_parts(b_codes, b_scales, b_tensor_scale), None, dtype)


@gemm_operator.register_fake
def _(*operands: Any) -> torch.Tensor:
    a_codes, _, _, b_codes, _, _, dtype = operands
    return torch.empty((a_codes.shape[0], b_codes.shape[0]), dtype=dtype, device=a_codes.device)


def best_step(shape: Shape, gpu: Gpu | Target | str | None = None) -> Step:
    """The step, with its tile, that `gemm` runs for (M, N, K) on `gpu`, or else in the emulator."""
    shape = checked_shape(shape)
    if gpu is None:
        return catalog.load("step00")  # It emulates fastest, since no operand enters a register.
    gpu = rates.as_gpu(gpu)
    if gpu.target is None:
        known = ", ".join(target.gpus for target in TARGETS)
        raise UnsupportedGPUError(
            f"no step runs on {gpu}. The ladders are for {known}. The emulator runs the same "
            'kernels on any CPU: pass tensors moved with .to("cpu")'
        )
    return families.of(gpu.target).best_step(shape, gpu)


def steps_on(target: Target) -> list[Step]:
    """All that `gemm` may run on `target` before anything is tuned, in both types of output."""
    return families.of(target).builds(target)
