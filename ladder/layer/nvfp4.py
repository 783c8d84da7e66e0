"""A layer with NVFP4 activations: the quantiser's kernel, and then the step that `gemm` runs."""

from __future__ import annotations

import torch

from common.nvfp4 import quantizer as recipe
from common.nvfp4 import scale_layout, validation
from common.nvfp4.elements import E4M3_NAN
from common.nvfp4.scale_layout import Layout
from common.nvfp4.tensor import NVFP4Tensor, Repack
from common.runtime import gpu as runtime
from common.runtime.operands import Problem
from common.runtime.toolchain import BuildError
from ladder.layer import quantizing, running
from ladder.layer.running import Job
from ladder.step import Step


class _Fresh(NVFP4Tensor):
    """What the quantiser will have written by the time that the GEMM runs."""

    def __init__(self, made: quantizing.Quantized, layout: Layout) -> None:
        self._codes, self._scales, self._tensor_scale = made.codes, made.scales, made.tensor_scale
        self._layouts, self._ready = {}, {layout.repack: made.laid_out}

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        return self._ready[repack] if repack in self._ready else repack(self._scales)


def quantize_for(
    step: Step, x: torch.Tensor, input_scale: torch.Tensor | None
) -> tuple[list[Job], NVFP4Tensor]:
    """The quantiser's launches, with the scales in the layout that `step` reads."""
    layout = getattr(step.roles, "a_layout", scale_layout.CUBLAS)
    jobs, made = quantizing.jobs(x, input_scale, step.targets[0], layout)
    return jobs, _Fresh(made, layout)


def gemm_jobs(
    step: Step, a: NVFP4Tensor, weight: NVFP4Tensor, y: torch.Tensor, sm_count: int
) -> list[Job]:
    """Planning may copy an odd-sized `a`, so the quantiser must have been launched."""
    launches = step.roles.plan(Problem(a, weight, y, sm_count))
    return [Job(step.kernels[launch.kernel], launch) for launch in launches]


def quantize(x: torch.Tensor, tensor_scale: float | torch.Tensor | None = None) -> NVFP4Tensor:
    """Quantise a float [rows, K] matrix along K.

    By default the tensor scale maps the largest magnitude to 6 × 448, the format's largest.
    With `tensor_scale=1.0` there is one level of scales, and values saturate at ±2688.
    On a GPU that a ladder covers, a kernel does the work, and gives the same bytes.
    """
    recipe.check_matrix(x)
    gpu = runtime.gpu_at(x.device.index) if x.is_cuda else None
    if not (gpu and gpu.target and x.numel() and x.dtype in running.KINDS):
        return recipe.quantize(x, tensor_scale)
    given = None if tensor_scale is None else scale_on(x.device, tensor_scale, wait=True)
    with torch.inference_mode(False):
        jobs, made = quantizing.jobs(running.dense(x.detach()), given, gpu.target)
    try:
        running.launch(jobs, gpu)
    except BuildError:  # A machine with no compiler, whose cache was made without this kernel.
        return recipe.quantize(x, tensor_scale)
    if validation.readable(x) and made.scales.view(torch.uint8).max() >= E4M3_NAN:
        return recipe.quantize(x, tensor_scale)  # It raises, and says which value is no number.
    return NVFP4Tensor.of_parts(made.codes, made.scales, made.tensor_scale)


def scale_on(device: torch.device, scale: float | torch.Tensor, wait: bool) -> torch.Tensor:
    """One FP32 number on `device`. If it is there already, checking its value takes a `wait`."""
    if (
        isinstance(scale, torch.Tensor)
        and (scale.device, scale.numel()) == (device, 1)
        and not (wait and validation.readable(scale))
    ):
        return scale.float()
    value = recipe.usable_tensor_scale(scale)
    return torch.full((), value, dtype=torch.float32, device=device)
