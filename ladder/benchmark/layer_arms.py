"""The arms of the layer's benchmarks: one linear layer, or a whole Llama-3-8B decoder layer."""

from __future__ import annotations

import copy
import functools
import importlib
import importlib.util
import weakref
from collections.abc import Callable

import torch
from torch.nn import functional

from common.bench.protocol import Arm, Kind, Work
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from ladder import nn
from ladder.layer.checks import Activations
from ladder.layer.functional import linear

LINEAR = "ladder.linear"
FP8 = "ladder.linear, FP8"
NVFP4 = "ladder.linear, NVFP4"
PORTABLE = "ladder.linear, portable"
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


def portable() -> Arm:
    return layer_arm(PORTABLE, "step", lambda weight: lambda x: linear(x, weight, portable=True))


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
    """It repacks the weights once, as we do, and runs the kernel that its own table gives for M.

    It is shown only that row, or it would compile the whole table, which takes minutes.
    """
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
    table = importlib.import_module("humming.tune").get_heuristics_config(layer.humming_config)

    def forward(x: torch.Tensor) -> torch.Tensor:
        y: torch.Tensor = layer(
            x, tuning_config=[row for row in table if row[0] < len(x) <= row[1]]
        )
        return y

    return forward


WIDTH, HIDDEN, HEAD, QUERY_HEADS, KEY_HEADS = 4096, 14336, 128, 32, 8
_ALLOWED_DECODER_ERROR = 0.06


class DecoderLayer(torch.nn.Module):
    """The tokens are one sequence that attends to itself. There is no cache and no rotation."""

    def __init__(self) -> None:
        super().__init__()
        linear = functools.partial(torch.nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = torch.nn.RMSNorm(WIDTH), torch.nn.RMSNorm(WIDTH)
        self.qkv = linear(WIDTH, (QUERY_HEADS + 2 * KEY_HEADS) * HEAD)
        self.out = linear(WIDTH, WIDTH)
        self.gate_and_up = linear(WIDTH, 2 * HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        heads = self.qkv(self.attention_norm(x)).unflatten(-1, (-1, HEAD)).transpose(0, 1)[None]
        q, k, v = heads.split([QUERY_HEADS, KEY_HEADS, KEY_HEADS], dim=1)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.out(mixed[0].transpose(0, 1).flatten(1))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, dim=-1)
        y: torch.Tensor = x + self.down(functional.silu(gate) * up)
        return y


@functools.cache
def _layers(device: torch.device) -> tuple[DecoderLayer, DecoderLayer]:
    """Ours, and a BF16 layer with the same values. Each is over twice the size of the L2."""
    with torch.device(device):
        plain = DecoderLayer().bfloat16().requires_grad_(False)
    ours = copy.deepcopy(plain)
    for name, child in plain.named_children():
        if isinstance(child, torch.nn.Linear):
            setattr(ours, name, swapped := nn.Linear.from_linear(child))
            child.weight.copy_(swapped.quantized_weight().dequantize())
    return ours, plain


def decoder_arms() -> list[Arm]:
    """A decoder layer in BF16 and in NVFP4. It takes only M from operands whose K is WIDTH."""
    return [
        _decoder_arm("BF16", "baseline", plain=True, compiled=False),
        _decoder_arm("BF16, compiled", "baseline", plain=True, compiled=True),
        _decoder_arm("ladder.nn.Linear", "step", plain=False, compiled=False),
        _decoder_arm("ladder.nn.Linear, compiled", "step", plain=False, compiled=True),
    ]


def _decoder_arm(name: str, kind: Kind, plain: bool, compiled: bool) -> Arm:
    @functools.cache
    def model(device: torch.device) -> Callable[[torch.Tensor], torch.Tensor]:
        layer = _layers(device)[plain]
        return torch.compile(layer, fullgraph=True, dynamic=False) if compiled else layer

    def bind(a: NVFP4Tensor, b: NVFP4Tensor) -> Work:
        return functools.partial(model(a.device), activations_for(a))

    def check(case: Case, y: torch.Tensor) -> None:
        x = activations_for(case.a)
        expected = _layers(x.device)[True](x).float()
        # Of what the layer adds, since x itself passes through whatever the linears do.
        error = float((y - expected).norm() / (expected - x).norm())
        if not error < _ALLOWED_DECODER_ERROR:
            raise VerificationError(f"It is {error:.2%} away from the BF16 layer.")

    return Arm(name, kind, bind, check)
