"""Find which side of the L2 each SM sits on, by timing atomics.

An atomic is carried out at its address's home, so it is slower from the other side. One SM at a
time runs a chain of them on each address, where every result feeds the next address.
"""

from __future__ import annotations

import functools
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from common.device import dsl, memory, thread
from common.runtime import cache, gpu, scratch
from common.runtime.gpu import Gpu
from common.runtime.launch import Kernel, Launch, Parameter

Sides: TypeAlias = tuple[int, ...]
"""0 or 1 for each SM, by %smid. With no clear split, every SM is on side 0."""

MOST_SMS = 256
SEGMENT = 4096
"""The bytes that always share a home."""
SLAB = 2 << 20
"""A page. Within one, virtual and physical addresses have the same low bits."""

_CHAIN, _ATTEMPTS = 4, 3
_CLEAR_GAP = 0.15
"""A far address must cost this much more than a near one, as a share of the mean."""


@dsl.jit
def time_atomics(constants: None, args: Any) -> None:
    # Tickets are drawn by CTAs that are running, so nobody waits for one that has not started.
    ticket, served = memory.fetch_and_add(args.queue, 1), args.queue + SEGMENT
    while memory.fetch_and_add(served, 0) != ticket:
        dsl.ptx("nanosleep.u32 20000;")

    results = args.cycles + (thread.sm_index() & MOST_SMS - 1) * args.segments * 4
    for segment in range(args.segments):
        address, best = args.zeros + segment * SEGMENT, dsl.Int32(2**30)
        for _ in range(_ATTEMPTS):  # The first may have to go to DRAM.
            zero = memory.fetch_and_add(address, 0)
            start = clock_after(zero)
            for _link in dsl.range_constexpr(_CHAIN):
                zero = memory.fetch_and_add(address + zero, 0)
            best = min(best, clock_after(zero) - start)
        memory.store_global_word(results + segment * 4, best // _CHAIN)
    memory.fetch_and_add(served, 1)


def clock_after(zero: dsl.Int32) -> dsl.Int32:
    """The clock, read under a predicate that is not known until `zero` has arrived."""
    return dsl.ptx(
        """{
        .reg .pred arrived;
        setp.eq.s32 arrived, $zero, 0;
        mov.u32 $out, 0;
        @arrived mov.u32 $out, %clock;
        }""",
        out=dsl.Int32,
        zero=zero,
    )


PROBE = Kernel(
    "probe",
    time_atomics,
    None,
    {**dict.fromkeys(("queue", "zeros", "cycles"), Parameter.POINTER), "segments": Parameter.INT32},
    threads=1,
)


def probe_launch(sm_count: int, segments: int, device: torch.device) -> Launch:
    def zeros(*shape: int) -> torch.Tensor:
        return torch.zeros(shape, dtype=torch.int32, device=device)

    spare = zeros((SLAB + segments * SEGMENT) // 4)
    tensors = {
        "queue": zeros(2, SEGMENT // 4),
        "zeros": spare[-spare.data_ptr() % SLAB // 4 :],
        "cycles": zeros(MOST_SMS, segments),
    }
    return Launch(PROBE, sm_count, {**tensors, "segments": segments})


def measure(device: Gpu, segments: int = 16) -> NDArray[np.int32]:
    """[SM, segment]: the cycles of one atomic. The row of an SM that got no CTA is zeros."""
    assert device.target
    with scratch.outside_capture(device.device):
        launch = probe_launch(device.sm_count, segments, device.device)
        build = cache.build(PROBE, device.target)
        # Each CTA asks for all of an SM's shared memory, so that waiting CTAs fill every SM.
        settings = launch.settings() | {"shared_bytes": device.target.shared_bytes}
        gpu.execute(build.cubin, build.entry, device, **settings)
        cycles: NDArray[np.int32] = launch.args["cycles"].cpu().numpy()
    return cycles[: max(device.sm_count, np.flatnonzero(cycles.any(axis=1))[-1] + 1)]


def classify(cycles: NDArray[Any]) -> Sides:
    """Split the SMs into two groups that disagree about which addresses are near."""
    one_side, seen = (0,) * len(cycles), cycles.all(axis=1)
    if not seen.all():
        return one_side  # Someone else holds part of the GPU.
    # Take away what belongs to the SM alone or the address alone, and keep the strongest pattern.
    pattern = cycles - cycles.mean(axis=0) - cycles.mean(axis=1, keepdims=True) + cycles.mean()
    near_to_first = np.sign(np.linalg.svd(pattern, full_matrices=False)[2][0])
    leaning = pattern @ near_to_first / len(near_to_first)
    ordered = np.sort(leaning)
    gaps = np.diff(ordered, prepend=ordered[0])
    if gaps.max() < max(_CLEAR_GAP * cycles.mean(), gaps.sum() / 2):
        return one_side
    upper = leaning >= ordered[gaps.argmax()]
    return tuple(int(side != upper[0]) for side in upper)


@functools.cache
def sides_of(device: Gpu) -> Sides:
    """Measured once in each process, in a few milliseconds."""
    return classify(measure(device))


def split_at(first: int, second: int) -> Sides:
    """A made-up GPU, for the emulator and for pictures."""
    return (0,) * first + (1,) * second
