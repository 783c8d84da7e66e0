"""The block as a `torch.library` operator, which `torch.compile` and `torch.export` keep whole."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ladder.experts import block
from ladder.experts.weights import Call, Projection, Weights
from ladder.layer import operators


@torch.library.custom_op("ladder::experts", mutates_args=())
def experts(
    x: Tensor,
    index: Tensor,
    weights: Tensor,
    gate_up_panels: Tensor,
    gate_up_scales: Tensor,
    gate_up_bias: Tensor | None,
    down_panels: Tensor,
    down_scales: Tensor,
    down_bias: Tensor | None,
    intermediate: int,
    activation: str,
    portable: bool,
) -> Tensor:
    gate_up = Projection(gate_up_panels, gate_up_scales, gate_up_bias)
    down = Projection(down_panels, down_scales, down_bias)
    held = Weights(gate_up, down, intermediate, activation)  # type: ignore[arg-type]
    return block.experts(Call(x, index, weights), held, portable)


@experts.register_fake
def experts_result(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape)


operators.refuse_gradients(experts)
