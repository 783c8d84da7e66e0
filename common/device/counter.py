"""32-bit counters in global memory, through which the CTAs of one launch share work."""

from __future__ import annotations

from common.device import checks, dsl, memory, thread


@dsl.jit
def claim(counter: dsl.Int64) -> dsl.Int32:
    """The next number, for the whole warp. No two warps get the same."""
    number = dsl.Int32(0)
    if thread.lane() == 0:
        number = memory.fetch_and_add(counter, 1)
    return thread.uniform(number)


def publish(counter: dsl.Int64) -> None:
    """Add one. Whoever sees that also sees all that this warp has stored so far."""
    thread.sync_warp()
    dsl.ptx(
        "@$first red.release.gpu.global.add.u32 [$at], 1;", first=thread.lane() == 0, at=counter
    )


def wait(counter: dsl.Int64, count: dsl.Int32) -> None:
    """Wait until `publish` has been called `count` times."""
    dsl.ptx(
        """{
        .reg .b32 seen;
        .reg .pred short;
        RETRY:
        ld.acquire.gpu.global.u32 seen, [$at];
        setp.lt.u32 short, seen, $count;
        @short bra RETRY;
        }""",
        at=counter,
        count=count,
    )


checks.check_calls(globals())
