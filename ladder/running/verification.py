"""Hold a step's result against the reference."""

from __future__ import annotations

import copy
import dataclasses
import math
import operator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from common.emulator import Counters
from common.nvfp4.cases import Case, VerificationError, exact_case, gaussian_case
from common.nvfp4.tensor import product_shape
from common.nvfp4.validation import check_k
from common.runtime.gpu import current_gpu
from common.runtime.operands import OUTPUT_COLUMNS, count_tiles
from common.sizes import Shape, round_up
from ladder.roles import DEFAULT_SHAPE as DEFAULT_SHAPE
from ladder.running import execution, fusion
from ladder.running.execution import Options

if TYPE_CHECKING:
    from ladder.step import Step

_TILES_A_CLUSTER = 3
_GUARD_VALUES = 4096
_POISON = 0x7FAD  # A NaN in FP16 and in BF16, which no arithmetic produces.


@dataclass(frozen=True, repr=False)
class Verification:
    """A step has passed. A step that fails raises instead."""

    step: str
    shape: Shape
    where: str
    sm_count: int
    bound_used: float
    """The largest error on Gaussian data, as a share of the worst-case bound."""
    own_reference: bool = False
    """Then only exact data was checked, and `bound_used` is 1 unless the result was bit-equal."""

    def __repr__(self) -> str:
        heading = (
            f"{self.step} is right at {'×'.join(map(str, self.shape))} on {self.where}, "
            f"using {self.sm_count} SMs:\n"
        )
        if self.own_reference:
            closeness = "within one rounding of" if self.bound_used else "bit-equal to"
            return f"{heading}  exact data: {closeness} the step's own reference"
        return heading + (
            "  exact data: bit-equal to the reference\n"
            f"  Gaussian data: within {self.bound_used:.0%} of the error bound"
        )


def verify(step: Step, shape: Shape, on: str | None, options: Options) -> Verification:
    shape = checked_shape(shape)
    if 0 in shape:
        raise ValueError(
            f"no kernel runs for the empty shape {'×'.join(map(str, shape))}, so there is nothing "
            "to verify. Use sizes above 0"
        )
    if on not in (None, "gpu", "emulator"):
        raise ValueError(f'on is {on!r}. Pass "gpu", "emulator", or None to choose for you')
    gpu = None if on == "emulator" else current_gpu()
    if on == "gpu" or step.runs_on(gpu):
        step.target_on(gpu)
        assert gpu
        device, where, sm_count = gpu.device, gpu.name, gpu.sm_count
    else:
        execution.check_emulation_size(step, shape, options)
        target = step.targets[0]
        device, where, sm_count = torch.device("cpu"), f"an emulated {target.gpus}", target.sm_count

    # Several tiles a cluster, because most bugs in a persistent kernel lie between two tiles.
    tiling = step.roles.geometry
    clusters = max(1, math.prod(count_tiles(*shape[:2], tiling)) // _TILES_A_CLUSTER)
    sm_count = options.sm_count or min(sm_count, clusters * tiling.cluster)
    options = dataclasses.replace(options, sm_count=sm_count)

    bound_used, _ = _check(step, exact_case(*shape, options.seed, device), options)
    # No bound is known for what someone else's function makes of a sum's rounding errors.
    if not step.reference:
        bound_used, _ = _check(step, gaussian_case(*shape, options.seed, device), options)
    return Verification(step.name, shape, where, sm_count, bound_used, bool(step.reference))


def count(step: Step, shape: Shape, options: Options) -> Counters:
    if 0 in (shape := checked_shape(shape)):
        return Counters()  # No kernel runs, so there is no need for operands, which may be vast.
    execution.check_emulation_size(step, shape, options)
    _, counters = _check(step, exact_case(*shape, options.seed), options)
    assert counters is not None
    return counters


def checked_shape(shape: Shape) -> Shape:
    try:
        m, n, k = map(operator.index, shape)
    except TypeError:
        raise TypeError(f"M, N and K must be integers, not {shape}") from None
    if min(m, n, k) < 0:
        raise ValueError(f"M, N and K must not be negative, but are {shape}")
    check_k(k)
    return m, n, k


def _check(step: Step, case: Case, options: Options) -> tuple[float, Counters | None]:
    """Run into poisoned memory, so that unwritten outputs and stray writes both show."""
    m, n, k = product_shape(case.a, case.b)
    extra = fusion.examples(step.arguments, (m, n, k), case.a.device, options.seed)
    expected = step.reference and step.reference(case.a, case.b, **copy.deepcopy(extra))
    options = dataclasses.replace(options, arguments=extra)
    columns = round_up(n, OUTPUT_COLUMNS)
    size = m * columns + 2 * _GUARD_VALUES
    memory = torch.full((size,), _POISON, dtype=torch.int16, device=case.a.device)
    c = memory[_GUARD_VALUES:-_GUARD_VALUES].view(step.dtype).view(m, columns)

    counters = execution.run(step, case.a, case.b, c, options)
    for side, guard in (("before", memory[:_GUARD_VALUES]), ("after", memory[-_GUARD_VALUES:])):
        if (guard != _POISON).any():
            raise VerificationError(f"{step.name} wrote to the memory {side} C")
    try:
        if step.reference:
            return float(not fusion.check_results(expected, {"c": c[:, :n], **extra})), counters
        return case.check(c[:, :n], step.dtype), counters
    except VerificationError as error:
        error.args = ("\n".join([str(error), *(counters.hints if counters else ())]),)
        raise
