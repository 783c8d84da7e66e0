"""Named barriers: a CTA has 16, and each joins only as many warps as it is told to."""

from __future__ import annotations

from typing import Annotated, TypeAlias

from common.device import checks, dsl, thread

Number: TypeAlias = Annotated[int, range(16)]
Warps: TypeAlias = Annotated[int, range(1, 33)]


def sync(number: Number, warps: Warps) -> None:
    """Arrive, and wait until all of this barrier's warps have. Barrier 0 is the whole CTA's."""
    thread.sync_warp()  # `bar` needs every lane at once, and a branch may have parted them.
    dsl.ptx(f"bar.sync {number}, {warps * thread.WARP};")


def arrive(number: Number, warps: Warps) -> None:
    """Count as one of this barrier's warps, and go on without waiting."""
    thread.sync_warp()
    dsl.ptx(f"bar.arrive {number}, {warps * thread.WARP};")


def sync_warpgroup(number: dsl.Int32) -> None:
    """Wait for one warpgroup, on a barrier whose number is chosen at run time."""
    thread.sync_warp()
    dsl.ptx(f"bar.sync $number, {thread.WARPGROUP};", number=number)


checks.check_calls(globals())
