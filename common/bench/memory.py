"""What a benchmark will need of the GPU's memory, worked out before any of it is allocated.

Running out is not always an error that can be caught: a DGX Spark shares its memory with the
system, and is reported to freeze instead.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from common.bench.protocol import Arm, Protocol, copies_and_launches, filler_bytes
from common.runtime.gpu import Gpu
from common.sizes import Shape

_LARGEST_WORKING_ROOM = 2 << 30
"""Data is made and checked in pieces, so that work never takes more than this."""
_LEAST_WORKING_ROOM = 256 << 20


class DoesNotFitError(ValueError):
    """A shape needs more memory than the GPU has free."""


def needed_bytes(arms: Sequence[Arm], shape: Shape, protocol: Protocol, l2_bytes: int) -> int:
    """The copies of A, B and C that all arms share, what each arm adds, and room to check C."""
    m, n, k = shape
    operands, repacked_scales, c = (m + n) * k * 9 // 16, (m + n) * k // 16, 2 * m * n
    copies, _ = copies_and_launches(operands, protocol, l2_bytes)
    shared = copies * (operands + repacked_scales + c) + filler_bytes(protocol, l2_bytes)
    working = min(_LARGEST_WORKING_ROOM, _LEAST_WORKING_ROOM + 64 * (m * n + (m + n) * k))
    graphs = 2 if protocol.untimed_launches else 1
    return shared + graphs * sum(arm.extra_bytes(shape, copies) for arm in arms) + working


def free_bytes(gpu: Gpu) -> int:
    torch.cuda.empty_cache()
    free, total = torch.cuda.mem_get_info(gpu.index)
    allowed = int(total * torch.cuda.get_per_process_memory_fraction(gpu.index))
    return min(free, allowed - torch.cuda.memory_reserved(gpu.index))


def check_fits(arms: Sequence[Arm], shape: Shape, protocol: Protocol, gpu: Gpu) -> None:
    needed, free = needed_bytes(arms, shape, protocol, gpu.l2_bytes), free_bytes(gpu)
    if needed > free:
        raise DoesNotFitError(
            f"it needs {needed / 1e9:,.1f} GB, and {gpu.name} has {free / 1e9:,.1f} GB free"
        )
