"""The exercise of notebook 06: squeeze the registers with a directive that is a limit."""

import re
from collections.abc import Callable

from common.runtime.toolchain import BuildError
from ladder.exercise import NotYetError, checker, run, with_speed
from ladder.step06 import STEP

_TOO_FEW = re.compile(r"Insufficient registers \((\d+)\).*?target of (\d+)", re.DOTALL)
"""Spilling cannot help an instruction whose own operands do not fit, so ptxas refuses."""


def _fits(ptx: str) -> bool:
    try:
        return not STEP.with_ptx(ptx).build().spill_bytes
    except BuildError as error:
        if _TOO_FEW.search(str(error)):
            return False
        raise


def _edited(edit: Callable[[str], str]) -> tuple[str, str]:
    """The PTX, and a remark. A search that steps from the floor into a refusal has found it too."""
    try:
        return edit(STEP.ptx), ""
    except BuildError as error:
        refusal = _TOO_FEW.search(str(error))
        if not refusal or int(refusal[1]) + 1 != int(refusal[2]):
            raise
        remark = f"Your search stopped at {refusal[1]}, which ptxas refuses, so take {refusal[2]}. "
        return STEP.ptx.replace(".minnctapersm 1", f".maxnreg {refusal[2]}"), remark


@checker
def check(edit: Callable[[str], str]) -> str:
    ptx, remark = _edited(edit)
    if not isinstance(ptx, str):
        raise NotYetError(f"Return the edited text, and not {ptx!r}.")
    step = STEP.with_ptx(ptx)
    build, limit = step.build(), re.search(r"\.maxnreg\s+(\d+)", ptx)
    if not limit:
        raise NotYetError(f"The kernel takes {build.registers} registers, and has no .maxnreg.")
    if build.spill_bytes:
        raise NotYetError(f"With {build.registers} registers, {build.spill_bytes} bytes spill.")
    run(step, 256, 256, 768)
    if _fits(ptx.replace(limit[0], f".maxnreg {build.registers - 1}")):
        raise NotYetError(f"{build.registers} registers do not spill, and nor does one fewer.")
    share = STEP.kernels["gemm"].threads * build.registers / 65536
    found = (
        f"{remark}It uses {build.registers} registers, which is the floor, against ptxas's own "
        f"{STEP.build().registers}. The SM's only CTA takes {share:.0%} of its registers."
    )
    return with_speed(found, STEP, step)
