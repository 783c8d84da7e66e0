"""The plans that `gemm` keeps, so that its next product of a kind costs the host little."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from common.nvfp4 import scale_layout
from common.nvfp4.tensor import NVFP4Tensor, Repack, product_shape
from common.runtime import gpu as runtime
from common.runtime import torch_private
from common.runtime.gpu import Gpu
from common.runtime.launch import Launch
from common.runtime.operands import OUTPUT_COLUMNS, Problem
from common.runtime.replay import NotReplayableError, Replay
from ladder.running.execution import claim_out, is_direct

if TYPE_CHECKING:
    from ladder.step import Step

_MOST_PLANS = 4096


@dataclass(frozen=True)
class Plan:
    """How to repeat a product on other operands that have the same key."""

    replay: Replay
    a_layouts: tuple[Repack, ...]
    b_layouts: tuple[Repack, ...]
    like_c: torch.Tensor
    """C's shape, type and device, over one value of memory."""

    def writes_to(self, out: object) -> bool:
        c = self.like_c
        return (
            isinstance(out, torch.Tensor)
            and (out.shape, out.dtype, out.device) == (c.shape, c.dtype, c.device)
            and is_direct(out)
        )

    def run(self, a: NVFP4Tensor, b: NVFP4Tensor, out: torch.Tensor | None) -> torch.Tensor:
        if out is None:
            out = torch.empty_like(self.like_c, memory_format=torch.contiguous_format)
        else:
            claim_out(out, a, b)
        tensors = _tensors(a, self.a_layouts, b, self.b_layouts, out)
        self.replay([tensor.data_ptr() for tensor in tensors])
        return out


kept: dict[Hashable, Plan | None] = {}
"""None marks a kind of product that must be planned afresh for each call."""


def key(a: NVFP4Tensor, b: NVFP4Tensor, dtype: torch.dtype) -> Hashable:
    """All that a plan depends on, but for addresses. None if no plan is to be kept."""
    if not (isinstance(a, NVFP4Tensor) and isinstance(b, NVFP4Tensor) and a.codes.is_cuda):
        return None
    if torch.cuda.is_current_stream_capturing():
        return None  # A graph is captured once, and its launches may need memory of their own.
    stream = torch_private.raw_stream(a.codes.get_device())
    return layout(a.codes), layout(b.codes), a is b, dtype, stream


def keep(
    key: Hashable, step: Step, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, gpu: Gpu
) -> None:
    """Remember how `step` makes `c`, if its kernels are all that does."""
    make_room()
    m, n, k = product_shape(a, b)
    if 0 in (m, n, k) or n % OUTPUT_COLUMNS:
        kept[key] = None
    # In these two cases, a later call of this kind may yet give a plan.
    elif is_direct(c) and (a is b or a.codes.data_ptr() != b.codes.data_ptr()):
        try:
            kept[key] = _record(step, a, b, c, gpu)
        except NotReplayableError:
            kept[key] = None


def make_room() -> None:
    if len(kept) >= _MOST_PLANS:
        kept.clear()


class Watched(NVFP4Tensor):
    """The same tensor, but it notes which layouts of its scales are asked for."""

    def __init__(self, operand: NVFP4Tensor) -> None:
        vars(self).update(vars(operand))
        self.asked: tuple[Repack, ...] = ()

    def repacked_scales(self, repack: Repack = scale_layout.swizzle) -> torch.Tensor:
        if repack not in self.asked:
            self.asked += (repack,)
        return super().repacked_scales(repack)


def _record(step: Step, a: NVFP4Tensor, b: NVFP4Tensor, c: torch.Tensor, gpu: Gpu) -> Plan:
    left = Watched(a)
    right = left if a is b else Watched(b)
    launches, again = (step.roles.plan(Problem(left, right, c, gpu.sm_count)) for _ in range(2))
    tensors = _tensors(a, left.asked, b, right.asked, c)
    scratch = [tensor for launch in launches for tensor in launch.scratch]
    calls = [
        runtime.encode(step.kernels[launch.kernel], step.build(launch.kernel), launch, gpu)
        for launch in launches
    ]
    replay = Replay(calls, tensors, scratch, constants(launches, again, tensors))
    return Plan(replay, left.asked, right.asked, c.new_empty(()).expand(c.shape))


def constants(
    launches: list[Launch], again: list[Launch], tensors: list[torch.Tensor]
) -> list[torch.Tensor]:
    """What two plans have in common, besides these `tensors`, is kept for good by the step."""
    return [
        value
        for launch, other in zip(launches, again, strict=True)
        for name, value in launch.args.items()
        if isinstance(value, torch.Tensor) and value is other.args[name]
        if not any(value is tensor for tensor in tensors)
    ]


def layout(codes: torch.Tensor) -> Hashable:
    return codes.shape, codes.stride(), codes.data_ptr() % 16, codes.get_device()


def _tensors(
    a: NVFP4Tensor,
    a_layouts: Iterable[Repack],
    b: NVFP4Tensor,
    b_layouts: Iterable[Repack],
    c: torch.Tensor,
) -> list[torch.Tensor]:
    """Every tensor of the caller's that a kernel may touch."""
    tensors = [c, a.codes, a.tensor_scale, *map(a.repacked_scales, a_layouts)]
    if a is not b:
        tensors += [b.codes, b.tensor_scale, *map(b.repacked_scales, b_layouts)]
    return tensors
