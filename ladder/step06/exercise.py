"""The exercise of notebook 06: squeeze the registers with a directive that is a limit."""

import re
from collections.abc import Callable

from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step06 import STEP


@checker
def check(edit: Callable[[str], str]) -> str:
    if not isinstance(ptx := edit(STEP.ptx), str):
        raise NotYetError(f"Return the edited text, and not {ptx!r}.")
    step = STEP.with_ptx(ptx)
    build, limit = step.build(), re.search(r"\.maxnreg\s+(\d+)", step.ptx)
    if not limit:
        raise NotYetError(f"The kernel takes {build.registers} registers, and has no .maxnreg.")
    if build.spill_bytes:
        raise NotYetError(f"With {build.registers} registers, {build.spill_bytes} bytes spill.")
    run(step, 256, 256, 768)
    tighter = STEP.with_ptx(step.ptx.replace(limit[0], f".maxnreg {build.registers - 1}"))
    if not tighter.build().spill_bytes:
        raise NotYetError(f"{build.registers} registers do not spill, and nor does one fewer.")
    share = STEP.kernels["gemm"].threads * build.registers / 65536
    found = (
        f"{build.registers} registers is the floor, against ptxas's own {STEP.build().registers}. "
        f"The SM's only CTA uses {share:.0%} of its registers."
    )
    return with_speed(found, STEP, step)
