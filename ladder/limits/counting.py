"""The emulator's counters for one tile of any K, from two short runs that the build cache keeps."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

import torch

from common.emulator import emulate
from common.limits import memo
from common.nvfp4 import scale_layout
from common.nvfp4.elements import BLOCK
from common.nvfp4.tensor import NVFP4Tensor, Repack
from common.runtime.operands import OUTPUT_COLUMNS, Problem
from common.runtime.reach import SOURCES
from common.sizes import Shape, round_up
from ladder.running import fusion

if TYPE_CHECKING:
    from ladder.step import Step

Counts: TypeAlias = Mapping[str, float]

_SHORTEST_K = 256


def of_one_tile(step: Step, k: int) -> dict[str, Counts]:
    """For each launch, by its kernel's name, the counters and the number of its `ctas`.

    Every count rises by the same amount with each period of the main loop. So two runs that end
    on the same tail as `k` give the counts at `k` exactly.
    """
    geometry = step.roles.geometry
    period = round_up(_SHORTEST_K, getattr(geometry, "group_k", 0) or stage_k(geometry))
    short = period + k % period
    if k <= short + period:
        return _emulated(step, k)
    first, second = _emulated(step, short), _emulated(step, short + period)
    periods = (k - short) // period
    return {
        kernel: {name: n + (second[kernel][name] - n) * periods for name, n in counts.items()}
        for kernel, counts in first.items()
    }


def stage_k(geometry: Any) -> int:
    """The stretch of K in one slot of the ring of operands."""
    return int(getattr(geometry, "operand_k", 0) or geometry.stage_k)


def blank_problem(shape: Shape, dtype: torch.dtype, sm_count: int) -> Problem:
    """For a plan that will not run. Its tensors have shapes and no memory."""
    m, n, k = shape
    c = torch.empty((m, round_up(n, OUTPUT_COLUMNS)), dtype=dtype, device="meta")
    return Problem(_Blank(m, k), _Blank(n, k), c, sm_count)


def is_swapped(step: Step) -> bool:
    """Whether the kernel's A is the caller's B."""
    problem = blank_problem((1, 1, BLOCK), step.dtype, 1)
    orientation = getattr(step.roles, "orientation", None)
    return orientation is not None and orientation.orient(problem).a is problem.b


class _Blank(NVFP4Tensor):
    def __init__(self, rows: int, k: int) -> None:
        padded = torch.empty((rows, round_up(k, 32) // 2), dtype=torch.uint8, device="meta")
        self._codes = padded[:, : k // 2]
        self._tensor_scale = torch.ones(())

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        rows, k = self.shape
        atoms = repack(torch.zeros((rows, 1), dtype=torch.uint8).view(torch.float8_e4m3fn))
        across = math.ceil(k / BLOCK / scale_layout.ATOM_COLUMNS)
        return self._codes.new_empty((len(atoms), across, *atoms.shape[2:]))


def _emulated(step: Step, k: int) -> dict[str, Counts]:
    geometry = step.roles.geometry
    m, n = (geometry.tile_m, geometry.tile_n)[:: -1 if is_swapped(step) else 1]

    def run() -> dict[str, Counts]:
        c = torch.empty((m, round_up(n, OUTPUT_COLUMNS)), dtype=step.dtype)
        found: dict[str, Counts] = {}
        plan = step.roles.plan(Problem(_zeros(m, k), _zeros(n, k), c, geometry.cluster))
        examples = fusion.examples(step.arguments, (m, n, k), c.device)
        for launch in fusion.with_values(plan, examples):
            arguments = step.kernels[launch.kernel].bind(launch)
            ptx = step.ptx_of(launch.kernel)
            counters = emulate(ptx, **arguments, sm_count=geometry.cluster, races=False)
            found[launch.kernel] = {**counters, "ctas": launch.ctas}
        return found

    counter = hashlib.sha256(SOURCES["common.emulator.counters"]).hexdigest()
    return memo.remembered("counts", (step.ptx, m, n, k, counter), run)


def _zeros(rows: int, k: int) -> NVFP4Tensor:
    scales = torch.zeros((rows, k // BLOCK), dtype=torch.uint8).view(torch.float8_e4m3fn)
    return NVFP4Tensor(torch.zeros((rows, k // 2), dtype=torch.uint8), scales)
