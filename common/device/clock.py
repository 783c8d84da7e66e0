"""Waiting for a stretch of time."""

from __future__ import annotations

from common.device import checks, dsl


def pause(nanoseconds: dsl.Int32) -> None:
    """Watch the GPU's timer between short naps, since one long `nanosleep` may last double."""
    dsl.ptx(
        """{
        .reg .b64 now, until;
        .reg .pred early;
        mov.u64 now, %globaltimer;
        add.u64 until, now, $length;
        NAP:
        nanosleep.u32 32;
        mov.u64 now, %globaltimer;
        setp.lt.u64 early, now, until;
        @early bra NAP;
        }""",
        length=dsl.Int64(nanoseconds),
    )


checks.check_calls(globals())
