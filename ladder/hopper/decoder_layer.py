"""One decoder layer of Llama-3-8B's size, with `ladder.nn.Linear` or with BF16, timed whole."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable

import torch
from torch.nn import functional

from common.bench.protocol import Arm, Kind, Work
from common.nvfp4.cases import Case, VerificationError
from common.nvfp4.tensor import NVFP4Tensor
from ladder import nn
from ladder.hopper.layer_arms import activations_for

WIDTH, HIDDEN, HEAD, QUERY_HEADS, KEY_HEADS = 4096, 14336, 128, 32, 8
_ALLOWED_ERROR = 0.06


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


def arms() -> list[Arm]:
    """They take only M from a benchmark's operands, whose K must be WIDTH."""
    return [
        _arm("BF16", "baseline", plain=True, compiled=False),
        _arm("BF16, compiled", "baseline", plain=True, compiled=True),
        _arm("ladder.nn.Linear", "step", plain=False, compiled=False),
        _arm("ladder.nn.Linear, compiled", "step", plain=False, compiled=True),
    ]


def _arm(name: str, kind: Kind, plain: bool, compiled: bool) -> Arm:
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
        if not error < _ALLOWED_ERROR:
            raise VerificationError(f"It is {error:.2%} away from the BF16 layer.")

    return Arm(name, kind, bind, check)
