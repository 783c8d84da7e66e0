"""What the block should give, in plain torch and FP64, and random experts to try it on."""

from __future__ import annotations

import torch
from torch.nn import functional

from common.nvfp4.panels import CODE_BYTES, PANEL_BYTES, SIDE
from ladder.experts import weights
from ladder.experts.weights import Activation, Call, Projection, Weights


def matrix(projection: Projection, expert: int, n: int, k: int, gated: bool) -> torch.Tensor:
    """One expert's values in FP32. A gate's rows come first."""
    return torch.cat(
        [each.dequantize() for each in weights.unpack(projection, expert, n, k, gated)]
    )


def activate(values: torch.Tensor, activation: Activation) -> torch.Tensor:
    if activation == "silu":
        return functional.silu(values)
    return functional.gelu(values, approximate="tanh")


def reference(call: Call, block: Weights) -> torch.Tensor:
    """The block in FP64, with no rounding on the way."""
    (x, index, factors), (gate_up, down, intermediate, activation) = call, block
    experts, hidden = len(down.panels), x.shape[1]
    y = torch.zeros_like(x, dtype=torch.float64)
    for expert in sorted(set(index[(index >= 0) & (index < experts)].tolist())):
        tokens, choices = (index == expert).nonzero(as_tuple=True)
        both = (
            x[tokens].double() @ matrix(gate_up, expert, 2 * intermediate, hidden, True).double().T
        )
        if gate_up.bias is not None:
            both += weights.separate(gate_up.bias[expert])
        gate, up = both.chunk(2, dim=1)
        z = (
            activate(gate, activation)
            * up
            @ matrix(down, expert, hidden, intermediate, False).double().T
        )
        if down.bias is not None:
            z += down.bias[expert]
        y.index_add_(0, tokens, z * factors[tokens, choices, None])
    y[((index < 0) | (index > experts)).any(dim=1)] = torch.nan
    return y


def worst_error(y: torch.Tensor, expected: torch.Tensor) -> float:
    """Of any token, as a share of its norm. It is infinite unless the NaNs are where expected."""
    if not torch.equal(y.isnan(), expected.isnan()):
        return torch.inf
    errors = (y - expected).nan_to_num(0).norm(dim=1)
    return float((errors / expected.nan_to_num(0).norm(dim=1).clamp(min=1e-30)).max())


def random_weights(
    experts: int,
    hidden: int,
    intermediate: int,
    device: torch.device | str = "cpu",
    activation: Activation = "silu",
    bias: torch.dtype | None = None,
    seed: int = 0,
) -> Weights:
    """Random bytes, made in place, under scales that keep a standard normal x at about its size."""
    generator = torch.Generator(device).manual_seed(seed)

    def projection(n: int, k: int, gated: bool) -> Projection:
        size = (experts, -(-n // SIDE), -(-k // SIDE), PANEL_BYTES)
        panels = torch.empty(size, dtype=torch.uint8, device=device).random_(generator=generator)
        panels[..., CODE_BYTES:] = panels[..., CODE_BYTES:] % 16 + 0x30  # From 0.5 to 1.875.
        scales = (1 + torch.rand((experts, 1 + gated), generator=generator, device=device)) / 5
        biases = torch.randn((experts, n), generator=generator, device=device)
        scales = (scales / k**0.5).expand(-1, 2).contiguous()
        return Projection(panels, scales, biases.to(bias) if bias else None)

    gate_up, down = (
        projection(2 * intermediate, hidden, True),
        projection(hidden, intermediate, False),
    )
    return Weights(gate_up, down, intermediate, activation)


def random_call(
    tokens: int,
    block_sizes: tuple[int, int, int],
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.bfloat16,
    skew: float = 0,
    seed: int = 0,
) -> Call:
    """For (experts, top k, hidden). The nth most popular expert has odds of 1 / n ** `skew`."""
    (experts, top_k, hidden), generator = block_sizes, torch.Generator(device).manual_seed(seed)
    ranks = 1.0 + torch.randperm(experts, generator=generator, device=device)
    index = torch.multinomial((ranks**-skew).expand(tokens, -1), top_k, generator=generator)
    x = torch.randn((tokens, hidden), generator=generator, device=device).to(dtype)
    factors = torch.randn((tokens, top_k), generator=generator, device=device).softmax(dim=1)
    return Call(x, index.contiguous(), factors.to(dtype))
