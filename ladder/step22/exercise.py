"""The exercise of notebook 22: expand whichever operand is smaller."""

from collections.abc import Callable

import torch

from common.nvfp4.cases import exact_case
from common.nvfp4.tensor import NVFP4Tensor
from ladder.exercise import NotYetError, checker
from ladder.step22 import STEP

Product = Callable[[NVFP4Tensor, NVFP4Tensor], torch.Tensor]


@checker
def check(multiply: Callable[[Product, NVFP4Tensor, NVFP4Tensor], torch.Tensor]) -> str:
    expanded_rows: list[int] = []

    def watched_step(a: NVFP4Tensor, b: NVFP4Tensor) -> torch.Tensor:
        expanded_rows.append(b.shape[0])
        return STEP(a, b, races=False)

    for m, n in ((16, 200), (200, 24)):
        case = exact_case(m, n, 64)
        expanded_rows.clear()
        case.check(multiply(watched_step, case.a, case.b))
        if expanded_rows != [min(m, n)]:
            raise NotYetError(
                f"The result is right, but at M = {m} and N = {n} the step expanded "
                f"{sum(expanded_rows)} rows, where one call on {min(m, n)} would do."
            )
    return "Both products are right, and only the smaller operand was expanded."
