"""The counts by which the thin steps' tests and notebooks show what has changed."""

from __future__ import annotations

from collections.abc import Sequence

from common.display.tables import Table
from common.limits.result import shape_label
from common.nvfp4.elements import NVFP4_BYTES
from common.sizes import Shape
from ladder.step import Step


def padding(step: Step, shape: Shape) -> float:
    """The share of the MMAs' multiply-adds that lie outside the product, in an emulated run."""
    m, n, k = shape
    return 1 - m * n * k / step.count(m, n, k)["mma_macs"]


def sms_at_work(step: Step, shape: Shape, sm_count: int) -> int:
    step = step.for_shape(shape)
    *_, gemm = step.launches(step.blank_problem(shape, sm_count))
    return min(gemm.ctas, sm_count)


def weights_in_flight(step: Step, shape: Shape) -> int:
    """The bytes of weights that one CTA can have asked for, and not yet be multiplying."""
    step = step.for_shape(shape)
    structure = step.structure(step.blank_problem(shape, step.targets[0].sm_count))
    rows = structure.tile_m if structure.swapped else structure.tile_n
    return int(rows / structure.cluster * structure.k_in_flight * NVFP4_BYTES)


def tiles(steps: Sequence[Step], shape: Shape) -> Table:
    """What each step's tile wastes, and what its ring holds."""
    rows: list[list[object]] = [
        ["MMAs spent on padding", *(f"{padding(step, shape):.0%}" for step in steps)],
        ["bytes of weights in flight, a CTA", *(weights_in_flight(step, shape) for step in steps)],
    ]
    note = f"Counted in the emulator and from the rings, at {shape_label(shape)}."
    return Table(["", *(step.name for step in steps)], rows, note)


def grids(steps: Sequence[Step], shapes: Sequence[Shape], sm_count: int) -> Table:
    rows = (
        [shape_label(shape), *(sms_at_work(step, shape, sm_count) for step in steps)]
        for shape in shapes
    )
    note = f"SMs at work, of {sm_count}, counted from the launches."
    return Table(["", *(step.name for step in steps)], rows, note)
