"""What `linear` accepts, and what it says about the rest."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

import torch

from common.nvfp4.validation import describe
from common.runtime import gpu as runtime
from common.runtime.targets import ARCHITECTURES, SM90, TARGETS, UnsupportedGPUError

Activations: TypeAlias = Literal["nvfp4", "fp8"] | None
DTYPES = (torch.float16, torch.bfloat16)


def check_activations(
    activations: Any, has_input_scale: bool = False, portable: bool = False
) -> None:
    if activations not in (None, "nvfp4", "fp8"):
        raise ValueError(
            f'activations is {activations!r}. Pass None to keep their 16 bits, "fp8" or "nvfp4"'
        )
    if has_input_scale and activations != "nvfp4":
        raise ValueError('an input_scale is for rounding to NVFP4. Pass activations="nvfp4" too')
    if portable and activations:
        raise ValueError(
            f"the portable kernel keeps the 16 bits of x, and activations is {activations!r}. Drop "
            "one of the two"
        )


def check_operands(x: Any, shape: tuple[int, ...], device: torch.device, bias: Any) -> None:
    """`shape` and `device` are the weights'."""
    n, k = shape
    if not isinstance(x, torch.Tensor) or x.dtype not in DTYPES:
        raise TypeError(
            f"x must be a torch.float16 or torch.bfloat16 tensor, not {describe(x)}. Convert it "
            "with x.bfloat16(), or call ladder.gemm if it is in NVFP4 already"
        )
    if not (sizes := x.shape) or sizes[-1] != k:
        raise ValueError(
            f"K differs: x is {list(x.shape)} and the weights are [{n}, {k}]. The layer computes "
            f"x @ weight.T, so x must be [..., {k}]"
        )
    if x.device != device:
        raise ValueError(f"x is on {x.device} and the weights on {device}. Move one with .to()")
    if bias is None:
        return
    if not isinstance(bias, torch.Tensor) or bias.dtype != x.dtype:
        raise TypeError(
            f"bias must be a {x.dtype} tensor as x is, not {describe(bias)}. Convert it, or its "
            f"layer, with .to({x.dtype})"
        )
    if bias.shape != (n,) or bias.device != device:
        raise ValueError(
            f"bias must have shape [{n}] and be on {device}, but it has shape {list(bias.shape)} "
            f"and is on {bias.device}"
        )


def gpu_for(device: torch.device, activations: Activations) -> runtime.Gpu | None:
    """The GPU that will run the layer, or None for the emulator."""
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        raise ValueError(f'a layer cannot run on {device}. Move it and x to "cpu" or "cuda"')
    gpu = runtime.gpu_at(device.index)
    if gpu.architecture is None:
        raise UnsupportedGPUError(
            f"{gpu} has no kernel for any kind of activation. The kernels are for "
            f"{', '.join(target.name for target in ARCHITECTURES)}. The emulator runs them on any "
            'CPU: pass tensors moved with .to("cpu")'
        )
    able = {None: ARCHITECTURES, "fp8": (SM90,), "nvfp4": TARGETS}[activations]
    if gpu.architecture not in able:
        raise UnsupportedGPUError(
            f"the kernels for {str(activations).upper()} activations are for "
            f"{', '.join(target.gpus for target in able)}, and this GPU is {gpu}. It can run "
            "activations=None"
        )
    return gpu
