"""The exercise of notebook 23: be the pass."""

from collections.abc import Callable

import torch

from common.device import fp4
from common.emulator import emulate
from common.nvfp4.cases import VerificationError, exact_case
from common.nvfp4.tensor import NVFP4Tensor
from common.runtime.operands import Problem
from ladder.exercise import NotYetError, checker
from ladder.step23 import STEP


@checker
def check(shuffle: Callable[[torch.Tensor], torch.Tensor]) -> str:
    m, n, k = 16, 32, 96
    case, c = exact_case(m, n, k), torch.empty(m, n, dtype=torch.float16)
    _, launch = STEP.roles.plan(Problem(case.a, case.b, c, sm_count=2))
    shuffled = shuffle(NVFP4Tensor(case.b.codes, case.b.scales).dequantize())
    if shuffled.shape != (n, k):
        raise NotYetError(f"Return the shape that you were given, and not {list(shuffled.shape)}.")

    launch.args["b"].tensor.copy_(shuffled / fp4.SHORTFALL)
    emulate(STEP.ptx, **launch.settings(), races=False)
    try:
        case.check(c)
    except VerificationError as error:
        first = shuffle(torch.arange(k, dtype=torch.float32)[None])[0, :8].int().tolist()
        raise NotYetError(
            f"The product is wrong. {error} Your rows start with the values {first}, and the "
            "first 8 of an MMA are the first pair of each of its four threads."
        ) from None
    return "The compiled GEMM gives the exact product from your B."
