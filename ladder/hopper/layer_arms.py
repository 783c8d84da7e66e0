"""A layer from BF16 in to BF16 out, by us and by our rivals, as arms of a benchmark."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import weakref
from collections.abc import Callable

import torch

from common.bench.protocol import Arm, Kind, Work
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from ladder.layer.checks import Activations
from ladder.layer.functional import linear

LINEAR = "ladder.linear"
FP8 = "ladder.linear, FP8"
NVFP4 = "ladder.linear, NVFP4"
CUBLAS_BF16 = "cuBLAS BF16"
HUMMING = "Humming"
NAMES: dict[Activations, str] = {None: LINEAR, "fp8": FP8, "nvfp4": NVFP4}

Layer = Callable[[torch.Tensor], torch.Tensor]
_ALLOWED_ERROR: dict[Activations, float] = {None: 0.008, "fp8": 0.05, "nvfp4": 0.12}
"""Of the norm. BF16's roundings cost 0.2% to 0.5%, FP8's 3.5%, and NVFP4's 9.5%."""
_CHECKED_ROWS = 512

_inputs: weakref.WeakKeyDictionary[NVFP4Tensor, torch.Tensor] = weakref.WeakKeyDictionary()


def activations_for(a: NVFP4Tensor) -> torch.Tensor:
    """Standard normal BF16 values in the place of `a`, the same for every arm and every copy.

    The values of `a` itself have few bits set, which would save the GPU power and flatter all.
    """
    if a not in _inputs:
        generator = torch.Generator(a.device).manual_seed(1)
        _inputs[a] = torch.randn(a.shape, generator=generator, device=a.device).bfloat16()
    return _inputs[a]


def layer_arm(
    name: str, kind: Kind, make: Callable[[NVFP4Tensor], Layer], activations: Activations = None
) -> Arm:
    """`make` does the untimed work on the weights."""

    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        return functools.partial(make(b), activations_for(a))

    def check(case: Case, y: torch.Tensor) -> None:
        rows = slice((len(y) - 1) % (step := len(y) // _CHECKED_ROWS | 1), None, step)
        expected = activations_for(case.a)[rows].float() @ case.b.dequantize().T
        error = float((y[rows] - expected).norm() / expected.norm())
        if y.isnan().any() or not error < _ALLOWED_ERROR[activations]:
            raise VerificationError(f"It holds a NaN, or is {error:.2%} away from the reference.")

    return Arm(name, kind, bind, check)


def ours(activations: Activations = None) -> Arm:
    def make(weight: NVFP4Tensor) -> Layer:
        return lambda x: linear(x, weight, activations=activations)

    return layer_arm(NAMES[activations], "step", make, activations)


def rivals() -> list[Arm]:
    """cuBLAS on weights that are already BF16, and Humming if `humming-kernels` is installed."""
    arms = [layer_arm(CUBLAS_BF16, "baseline", _cublas)]
    if importlib.util.find_spec("humming"):
        arms.append(layer_arm(HUMMING, "baseline", _humming))
    return arms


def _cublas(weight: NVFP4Tensor) -> Layer:
    values = weight.dequantize(torch.bfloat16)
    return lambda x: torch.nn.functional.linear(x, values)


def _humming(weight: NVFP4Tensor) -> Layer:
    """It repacks the weights once, as we do. Its first call for an N and K compiles for 35 s."""
    (n, k), (codes, scales, tensor_scale) = weight.shape, weight.parts()
    layer = importlib.import_module("humming.layer").HummingLayer(
        shape_n=n,
        shape_k=k,
        torch_dtype=torch.bfloat16,
        weight_config={"quant_method": "modelopt", "quant_algo": "nvfp4"},
    )
    layer.to(weight.device).load_from_tensors(
        {
            "weight": codes.clone(),
            "weight_scale": scales.view(torch.float8_e4m3fn).clone(),
            "weight_scale_2": tensor_scale.reshape(1).clone(),
        }
    )
    layer.transform()
    forward: Layer = layer
    return forward
