"""From a thread's sums to its outputs: an expert's scales and biases, and the gate."""

from __future__ import annotations

import math
from typing import Any

from common.device import dsl, fp4, half, memory
from common.runtime.launch import Parameter
from ladder.experts.instructions import approximate, element
from ladder.experts.weights import HALF_STRIP, Activation, Projection

PARAMETERS = {
    **dict.fromkeys(("scales", "bias"), Parameter.POINTER),
    **dict.fromkeys(("bias_count", "gelu"), Parameter.INT32),
}
_LOG2_E = math.log2(math.e)
_GELU_SLOPE, _GELU_CUBE = 2 * math.sqrt(2 / math.pi), 0.044715


def arguments(projection: Projection, activation: Activation | None) -> dict[str, Any]:
    scales, bias = projection.scales, projection.bias
    return {
        "scales": scales,
        "bias": scales if bias is None else bias,  # With none, it is not read.
        "bias_count": 0 if bias is None else bias.shape[1],
        "gelu": int(activation == "gelu_tanh"),
    }


def load_terms(args: Any, expert: dsl.Int32, upper: dsl.Int32) -> list[Any]:
    """The scales of a thread's two rows, and then their biases' bits. Use them late."""
    scales = [memory.load_global_float(element(args.scales, expert, 8) + at) for at in (0, 4)]
    first = element(args.bias, expert, 2 * args.bias_count)
    rows = (upper, upper + HALF_STRIP)
    biases = [memory.load_global_if(r < args.bias_count, element(first, r, 2), "u16") for r in rows]
    return scales + biases


def scaled(
    upper: dsl.Float32, lower: dsl.Float32, terms: list[Any], kind: str
) -> tuple[dsl.Float32, dsl.Float32]:
    """One token's sums of the two rows, with their scales and biases."""
    upper = half.fma(upper, terms[0] * fp4.SHORTFALL, half.widen(terms[2], kind))
    return upper, half.fma(lower, terms[1] * fp4.SHORTFALL, half.widen(terms[3], kind))


def outputs(args: Any, pairs: list[Any], gated: bool) -> list[dsl.Float32]:
    """The upper rows' values and then the lower rows', or else each pair's gate and product."""
    if gated:
        return [gate(args, upper, lower) for upper, lower in pairs]
    return [pair[row] for row in (0, 1) for pair in pairs]


def gate(args: Any, x: dsl.Float32, up: dsl.Float32) -> dsl.Float32:
    """SiLU and the tanh form of GELU are both x · sigmoid(x (a + b x²)), so one build has both."""
    gelu = dsl.Float32(args.gelu)
    a = -_LOG2_E - gelu * (_LOG2_E * (_GELU_SLOPE - 1))
    b = gelu * (-_LOG2_E * _GELU_SLOPE * _GELU_CUBE)
    return x * approximate("rcp", 1 + approximate("ex2", x * half.fma(b * x, x, a))) * up
